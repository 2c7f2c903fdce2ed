"""One HTML page about a run. It only reads the workdir, so the run may be going on."""

import datetime
import io
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from PIL import Image

from circlegan_jax import files
from circlegan_jax.data.classes import readable
from circlegan_jax.data.sources import open_dataset
from circlegan_jax.data.stream import Stream
from circlegan_jax.errors import UserError
from circlegan_jax.figures import attention, page, plots
from circlegan_jax.layers.backend import Backend
from circlegan_jax.published import published_scores
from circlegan_jax.settings import Settings
from circlegan_jax.training.checkpoints import Checkpoint, kept_steps
from circlegan_jax.training.gan import GAN, Inputs
from circlegan_jax.training.logs import read_metrics, read_scores, sample_grids

MAX_FRAMES = 40
SPHERE_IMAGES = 512


def write_report(workdir: files.PathLike) -> epath.Path:
    folder = files.resolve(workdir)
    if not (folder / "config.json").exists():
        raise UserError(f"There is no run in {folder}: it has no config.json. Give a run's workdir.")
    config, rows = files.read_json(folder / "config.json"), read_metrics(folder)
    parts = [page.paragraph(_progress(config, rows)), _samples(folder), _scores(folder, config)]
    if kept_steps(folder):
        checkpoint = Checkpoint.find(folder)
        parts += [_sphere(checkpoint) if config["head"]["name"] == "circle" else "", _attention(checkpoint)]
    if rows:
        parts.append(page.section("Curves", page.picture(plots.curves(rows), "Training curves")))
    fields = traverse_util.flatten_dict(config, sep=".").items()
    parts += [_data(folder, config), page.section("Config", page.table(("field", "value"), fields))]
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


def _scores(folder: epath.Path, config: dict[str, Any]) -> str:
    rows = []
    for record in read_scores(folder):
        protocol = record.pop("protocol")
        published = published_scores(config, protocol)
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


def latitudes(checkpoint: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
    """Of real and of generated images, in degrees, as D sees them in training."""
    settings = Settings.from_dict(checkpoint.meta["config"])
    data, gan, batch = settings.data, GAN(settings, Backend.detect("float32")), min(settings.batch_size, 64)
    dataset = open_dataset(data.source, data.image_size, data.channels, data.split, data.data_dir, may_download=False)
    if dataset.digest != checkpoint.meta["data"]["digest"]:
        raise UserError(f"{data.source} has changed since the run.")
    model, stream = checkpoint.model("raw"), Stream(dataset, 0, batch)

    @jax.jit
    def measure(g: Any, d: Any, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
        real, fake, _ = gan.judge(d, inputs, gan.generator.apply(g, inputs.z, inputs.fake_labels))  # type: ignore[arg-type]
        assert real is not None
        return real.monitors["latitude"], fake.monitors["latitude"]

    g, d = {name: model.variables[name] for name in ("params", "spectral")}, checkpoint.discriminator()
    pairs = []
    for index in range(SPHERE_IMAGES // batch):
        (images,), (labels,) = stream.read(index)
        labels, real = labels * settings.conditional, np.float32(images / 127.5 - 1)
        pairs.append(measure(g, d, Inputs(model.latents(batch, index), labels, jax.random.key(index), real, labels)))  # type: ignore[arg-type]
    return np.concatenate([real for real, _ in pairs]), np.concatenate([fake for _, fake in pairs])


def _sphere(checkpoint: Checkpoint) -> str:
    try:
        figure = page.picture(plots.sphere(*latitudes(checkpoint)), "Real and generated images on the sphere")
    except UserError as error:
        return page.section("The sphere", page.paragraph(f"This picture needs the training data. {error}"))
    text = (
        f"At step {checkpoint.step:,}. D draws real images to the great circle and pushes generated ones to the poles, "
        "so the more the two overlap, the less it can tell them apart. Both halves and all classes' spheres are "
        "laid on one, and longitudes are random."
    )
    return page.section("The sphere", page.paragraph(text), figure)


def _attention(checkpoint: Checkpoint) -> str:
    if not checkpoint.meta["config"]["generator"]["attention"]:
        return ""
    if not attention.attention_resolutions(model := checkpoint.model("averaged")):
        return ""
    labels = model.labels(4)
    titles = [readable(model.class_names[label]) for label in labels if model.class_names]
    maps = attention.attention_maps(model, model.latents(4), labels, attention.DEFAULT_POINTS)
    figure = page.picture(attention.attention_figure(*maps, attention.DEFAULT_POINTS, titles), "Attention maps")
    return page.section("Attention", page.paragraph("What G's last attention layer looks at from each point."), figure)


def _data(folder: epath.Path, config: dict[str, Any]) -> str:
    data = files.read_json(folder / "data.json")
    names, counts = data["class_names"], data["class_counts"] or ["not counted"] * len(data["class_names"])
    shown = [name if readable(name) == name else f"{readable(name)} ({name})" for name in names]
    summary = page.paragraph(
        f"{data['size']:,} images from {config['data']['source']}, in {len(names) or 'no'} classes."
    )
    rows = zip(range(len(names)), shown, counts, strict=True)
    return page.section("Data", summary, page.table(("label", "class", "images"), rows) if names else "")
