"""Grids, strips and animations of images."""

import functools
import math
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from circlegan_jax.data.classes import readable
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.images import as_rgb
from circlegan_jax.support import files, outputs
from circlegan_jax.support.errors import UserError

GAP = 2
GRID_CLASSES, GRID_COLUMNS = 10, 10
MAX_IN_PICTURE = 4096
PICTURES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
ANIMATIONS = {".gif": "GIF", ".webp": "WEBP"}


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # for its DejaVu Sans, which has far more scripts than Pillow's own font

    return ImageFont.truetype(pathlib.Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 12)


def _fitted(text: str, width: int) -> str:
    text = " ".join(text.split())[:80]
    while len(text) > 1 and _font().getlength(text) > width:
        text = text[:-2] + "\N{HORIZONTAL ELLIPSIS}"
    return text


def check_count(count: int) -> None:
    if count > MAX_IN_PICTURE:
        raise UserError(
            f"One picture holds up to {MAX_IN_PICTURE:,} images, not {count:,}. `sample` can write a folder or an .npz."
        )


def tile(image: np.ndarray, least: int = 64) -> Image.Image:
    """In colour, and enlarged by a whole factor until it is `least` pixels long. Alpha shows a chequerboard."""
    factor = math.ceil(least / max(image.shape[:2]))
    large = image.repeat(factor, 0).repeat(factor, 1)
    squares = (np.indices(large.shape[:2]) // 8).sum(0) % 2
    return Image.fromarray(as_rgb(large, 255 - 50 * squares[..., None]))


def table(
    rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str] = (), captions: Sequence[Sequence[str]] = ()
) -> Image.Image:
    """Rows of images, perhaps with a title beside each row and a caption under each image."""
    width, height = tile(rows[0][0]).size
    titles = [_fitted(title, 160) for title in titles]
    margin = max((round(_font().getlength(title)) + 12 for title in titles), default=0)
    across, down = width + GAP, height + GAP + (16 if captions else 0)
    canvas = Image.new("RGB", (margin + GAP + across * max(map(len, rows)), GAP + down * len(rows)), "white")
    pen = ImageDraw.Draw(canvas)
    for index, row in enumerate(rows):
        top = GAP + down * index
        if titles:
            pen.text((margin - 4, top + height // 2), titles[index], "black", _font(), anchor="rm")
        for column, image in enumerate(row):
            left = margin + GAP + across * column
            canvas.paste(tile(image), (left, top))
            if captions:
                caption = _fitted(captions[index][column], width)
                pen.text((left + width // 2, top + height + 1), caption, "black", _font(), anchor="ma")
    return canvas


def labelled_grid(images: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> Image.Image:
    """A row for each class where that gives a fair shape, and otherwise a square with captions."""
    present = list(dict.fromkeys(labels.tolist()))
    if class_names and len(present) / 3 <= len(images) / len(present) <= 32:
        return table(
            [list(images[labels == label]) for label in present], [readable(class_names[label]) for label in present]
        )
    columns = math.ceil(math.sqrt(len(images)))
    starts = range(0, len(images), columns)
    names = [readable(class_names[label]) for label in labels] if class_names else []
    return table(
        [list(images[i : i + columns]) for i in starts], captions=[names[i : i + columns] for i in starts if names]
    )


def shown_classes(count: int) -> list[int]:
    """Those of a run's grids, which are spread over the whole list."""
    return np.linspace(0, count - 1, min(count, GRID_CLASSES)).astype(int).tolist()


def grid_of(dataset: Dataset) -> Image.Image:
    """Images picked at random, in the classes and the layout of a run's sample grids."""
    order = np.random.RandomState(0).permutation(len(dataset))
    rows = [order[dataset.labels[order] == label][:GRID_COLUMNS] for label in shown_classes(len(dataset.class_names))]
    shown = np.concatenate(rows) if any(map(len, rows)) else order[: GRID_COLUMNS**2]
    return labelled_grid(*dataset.read(shown), dataset.class_names)


def picture_format(path: files.PathLike, formats: dict[str, str] = PICTURES, also: str = "") -> str:
    if (suffix := pathlib.PurePath(path).suffix.lower()) not in formats:
        raise UserError(f"{path} must end in one of {', '.join(formats)}{also}.")
    return formats[suffix]


def save_image(image: Image.Image, path: files.PathLike) -> None:
    with files.replacing(files.resolve(path)) as file:
        image.save(file, picture_format(path), **_marks())


def save_animation(frames: Sequence[Image.Image], path: files.PathLike) -> None:
    with files.replacing(files.resolve(path)) as file:
        frames[0].save(
            file,
            picture_format(path, ANIMATIONS),
            save_all=True,
            append_images=frames[1:],
            duration=60,
            loop=0,
            **_marks(),
        )


def _marks() -> dict[str, Any]:
    """Each format takes the one that it has a place for."""
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", outputs.MARK.decode())
    return {"pnginfo": text, "comment": outputs.MARK, "xmp": outputs.MARK}
