"""One HTML page about a run. It only reads the workdir, so the run may be going on."""

import datetime
import io
from typing import Any

import numpy as np
from etils import epath
from flax import traverse_util
from PIL import Image

from circlegan_jax import files
from circlegan_jax.checkpoints import Checkpoint, kept_steps
from circlegan_jax.data.classes import readable
from circlegan_jax.errors import UserError
from circlegan_jax.figures import attention, page, plots
from circlegan_jax.published import published_scores
from circlegan_jax.training.logs import read_metrics, read_scores, sample_grids

MAX_FRAMES = 40


def write_report(workdir: files.PathLike) -> epath.Path:
    folder = files.resolve(workdir)
    if not (folder / "config.json").exists():
        raise UserError(f"There is no run in {folder}: it has no config.json. Give a run's workdir.")
    config, data = files.read_json(folder / "config.json"), files.read_json(folder / "data.json")
    rows = read_metrics(folder)
    parts = [page.paragraph(_progress(config, rows)), _samples(folder), _scores(folder, config, data), _sphere(folder)]
    if config["generator"]["attention"] and kept_steps(folder):
        parts.append(_attention(Checkpoint.find(folder)))
    if rows:
        parts.append(page.section("Curves", page.picture(plots.curves(rows), "Training curves")))
    fields = traverse_util.flatten_dict(config, sep=".").items()
    parts += [_data(config, data), page.section("Config", page.table(("field", "value"), fields))]
    files.write_bytes(folder / "report.html", page.document(folder.name, parts).encode(errors="replace"))
    return folder / "report.html"


def _progress(config: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    step = rows[-1]["step"] if rows else 0
    method = f"The {config['head']['name']} head with the {config['loss']['name']} loss"
    text = f"{method}, at step {step:,} of {config['steps']:,}."
    if not rows:
        return text
    seconds = float(np.median([row["seconds_per_step"] for row in rows]))
    text += f" Speed: {seconds:.3g} s per step (median) at batch {config['batch_size']}."
    left = datetime.timedelta(seconds=round(seconds * (config["steps"] - step)))
    return f"{text} At that speed, {left} to go." if step < config["steps"] else text


def _samples(folder: epath.Path) -> str:
    if not (grids := list(sample_grids(folder).items())):
        return page.section("Samples", page.paragraph("The first grid has not been drawn yet."))
    shown = [grids[index] for index in np.linspace(len(grids) - 1, 0, min(len(grids), MAX_FRAMES)).astype(int)[::-1]]
    frames: dict[str, Image.Image] = {
        f"Step {step:,}": Image.open(io.BytesIO(path.read_bytes())) for step, path in shown
    }
    return page.section(
        "Samples", page.paragraph("The averaged weights, on the same latents throughout."), page.slider(frames)
    )


def _scores(folder: epath.Path, config: dict[str, Any], data: dict[str, Any]) -> str:
    rows = []
    for record in read_scores(folder):
        protocol = record.pop("protocol")
        published = published_scores(config, data, protocol)
        how = f"{protocol['images']:,} samples, {protocol['weights']} weights"
        how += f", truncation {protocol['truncation']}" if protocol["truncation"] else ""
        rows += [
            (f"{protocol['step']:,}", name, f"{value:.4g}", published.get(name, ""), how)
            for name, value in record.items()
        ]
    if not rows:
        return page.section("Scores", page.paragraph("None yet. `circlegan evaluate --workdir=...` adds them."))
    note = "A published score is shown only where the config, the data and the protocol are the paper's."
    return page.section(
        "Scores", page.table(("step", "metric", "ours", "published", "protocol"), rows), page.paragraph(note)
    )


def _sphere(folder: epath.Path) -> str:
    counts = files.read_json(path) if (path := folder / "histograms.json").exists() else {}
    if "latitudes_real" not in counts:
        return ""
    text = (
        f"As D saw them in the steps up to {counts['step']:,}. It draws real images to the great circle and pushes "
        "generated ones to the poles, so the more the two overlap, the less it can tell them apart. Both halves and "
        "all classes' spheres are laid on one, and the dots are drawn from the histograms, at random longitudes."
    )
    figure = plots.sphere(np.array(counts["latitudes_real"]), np.array(counts["latitudes_fake"]))
    return page.section(
        "The sphere", page.paragraph(text), page.picture(figure, "Real and generated images on the sphere")
    )


def _attention(checkpoint: Checkpoint) -> str:
    if not attention.attention_resolutions(model := checkpoint.model("averaged")):
        return ""
    labels = model.labels(4)
    titles = model.titles(labels)
    maps = attention.attention_maps(model, model.latents(4), labels, attention.DEFAULT_POINTS)
    figure = page.picture(attention.attention_figure(*maps, attention.DEFAULT_POINTS, titles), "Attention maps")
    return page.section("Attention", page.paragraph("What G's last attention layer looks at from each point."), figure)


def _data(config: dict[str, Any], data: dict[str, Any]) -> str:
    names, counts = data["class_names"], data["class_counts"]
    shown = [name if readable(name) == name else f"{readable(name)} ({name})" for name in names]
    summary = page.paragraph(
        f"{data['size']:,} images from {config['data']['source']}, in {len(names) or 'no'} classes."
    )
    rows = zip(range(len(names)), shown, counts, strict=True)
    return page.section("Data", summary, page.table(("label", "class", "images"), rows) if names else "")
