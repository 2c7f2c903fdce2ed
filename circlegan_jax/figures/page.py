"""The pieces of a self-contained HTML page. Each escapes the text that it is given."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from PIL import Image

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #e5e7eb; margin-top: 1.8em }
img { max-width: 100% }
p { overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { text-align: left; padding: 2px 1.5em 2px 0; border-bottom: 1px solid #f3f4f6; vertical-align: top }
.scroll { max-height: 26em; overflow: auto }
input[type=range] { width: min(30em, 60%); vertical-align: middle }
"""
SLIDER = """
const slider = document.getElementById("slider"), frames = [...document.querySelectorAll("#frames img")];
slider.oninput = () => {
  frames.forEach((frame, index) => { frame.hidden = index != slider.value; });
  document.getElementById("caption").textContent = frames[slider.value].alt;
};
slider.oninput();
"""


def document(title: str, parts: Iterable[str]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    head += f"<title>{escape(title)}</title><style>{STYLE}</style>"
    return f'<!doctype html>\n<html lang="en">{head}\n{body}\n</html>\n'


def section(title: str, *parts: str) -> str:
    return "\n".join([f"<h2>{escape(title)}</h2>", *parts])


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f'<div class="scroll"><table>{line("th", header)}{"".join(line("td", row) for row in rows)}</table></div>'


def picture(image: Image.Image, description: str) -> str:
    content = io.BytesIO()
    image.save(content, "WEBP", quality=90)
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/webp;base64,{encoded}">'


def slider(frames: dict[str, Image.Image]) -> str:
    """Shows one captioned frame at a time, starting with the last."""
    last = len(frames) - 1
    control = f'<input id="slider" type="range" min="0" max="{last}" value="{last}" aria-label="Training step">'
    pictures = "".join(picture(image, caption) for caption, image in frames.items())
    return f'<p>{control} <output id="caption"></output></p><div id="frames">{pictures}</div><script>{SLIDER}</script>'
