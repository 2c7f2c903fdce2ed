"""One HTML page about a run, or several. It only reads their workdirs, so they may be going on."""

import base64
import datetime
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import numpy as np
from etils import epath
from flax import traverse_util
from PIL import Image

from circlegan_jax.config.privacy import last_name, without_private_paths
from circlegan_jax.data.classes import readable
from circlegan_jax.evaluation.evaluator import shown
from circlegan_jax.reporting import attention, plots
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.studies.tables import published_scores
from circlegan_jax.support import files

MAX_FRAMES = 40


def write_report(workdir: files.PathLike, compare: Sequence[files.PathLike] = ()) -> str:
    """Writes one self-contained page, with a run's samples, scores, curves and config, and returns its path.

    The page begins by setting the runs in `compare` beside this one, with the fields in which they differ.
    """
    run, others = Workdir.at(workdir), [compare] if isinstance(compare, str | os.PathLike) else compare
    config, data, rows, counts = run.config(), run.data(), run.metrics(), run.histograms()
    names = [name if readable(name) == name else f"{readable(name)} ({name})" for name in data["class_names"]]
    public = without_private_paths(config)
    latitudes = [np.array(counts[name]) for name in ("latitudes_real", "latitudes_fake") if name in counts]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    templates.filters["embedded"] = _data_url
    page = templates.get_template("report.html").render(
        title=run.path.name,
        config=public,
        data=data,
        progress=_progress(config, rows),
        health=_health(run),
        frames=_frames(run),
        reals=run.reals.exists() and _picture(run.reals),
        comparison=others and _comparison([run, *map(Workdir.at, others)]),
        scores=list(_scores(run)),
        sphere=latitudes and plots.sphere(*latitudes),
        sphere_step=counts.get("step"),
        attention=config["generator"].get("attention") and run.kept_steps() and _attention(run),
        curves=rows and plots.curves(rows),
        classes=list(zip(range(len(names)), names, data["class_counts"], strict=True)),
        fields=traverse_util.flatten_dict(public, sep=".").items(),
    )
    files.write_bytes(run.report, page.encode(errors="replace"))
    return str(run.report)


def _data_url(image: Image.Image) -> str:
    image.save(content := io.BytesIO(), "WEBP", quality=90)
    return f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"


def _progress(config: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    step = rows[-1]["step"] if rows else 0
    text = f"at step {step:,} of {config['steps']:,}."
    if not rows:
        return text
    seconds = float(np.median([row["seconds_per_step"] for row in rows]))
    text += f" Speed: {seconds:.3g} s per step (median) at batch {config['batch_size']}."
    left = datetime.timedelta(seconds=round(seconds * (config["steps"] - step)))
    return f"{text} At that speed, {left} to go." if step < config["steps"] else text


def _health(run: Workdir) -> dict[str, Any]:
    if not (checks := run.checks()):
        return {}
    latest = checks[-1]
    by_class = sorted(latest["classes"].items(), key=lambda item: -sum(item[1].values()))
    return {
        "latest": latest,
        "sound_step": run.last_sound_step(),
        "steps": [(f"{one['step']:,}", *_shares(one), "; ".join(one["faults"]) or "sound") for one in checks[::-1]],
        "classes": [(readable(name), *_shares(shares)) for name, shares in by_class],
    }


def _shares(found: dict[str, Any]) -> tuple[str, str]:
    return f"{found['outliers']:.1%}", f"{found['repeats']:.1%}"


def _comparison(runs: list[Workdir]) -> dict[str, Any]:
    names = [run.path.name for run in runs]
    names = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
    named = dict(zip(names, runs, strict=True))
    # Reading each through the settings would need its user's code, so a field that one lacks is shown as absent.
    configs = [traverse_util.flatten_dict(without_private_paths(run.config()), sep=".") for run in runs]
    fields = dict.fromkeys(field for config in configs for field in config if not field.startswith("origin."))
    rows = [(field, *(config.get(field, "") for config in configs)) for field in fields]
    logs = {name: run.metrics() for name, run in named.items()}
    return {
        "names": names,
        "runs": [(name, _progress(run.config(), logs[name]), _frames(run, 1)) for name, run in named.items()],
        "differences": [row for row in rows if any(value != row[1] for value in row[2:])],
        "scores": [(name, *row) for name, run in named.items() for row in _scores(run)],
        "curves": any(logs.values()) and plots.compared(logs),
    }


def _picture(path: epath.Path) -> Image.Image:
    return Image.open(io.BytesIO(path.read_bytes()))


def _frames(run: Workdir, most: int = MAX_FRAMES) -> list[tuple[str, Image.Image]]:
    grids = list(run.grids().items())
    chosen = [grids[index] for index in np.linspace(len(grids) - 1, 0, min(len(grids), most)).astype(int)[::-1]]
    return [(f"Step {step:,}", _picture(path)) for step, path in chosen]


def _scores(run: Workdir) -> Iterator[tuple[Any, ...]]:
    config, data = run.config(), run.data()
    for record in run.scores():
        protocol = record.pop("protocol")
        published = published_scores(config, data, protocol)
        how = f"{protocol['images']:,} samples, {protocol['weights']} weights"
        how += f", truncation {protocol['truncation']}" if protocol["truncation"] else ""
        how += f", {protocol.get('class_shares', 'equal')} class shares" if data["class_names"] else ""
        how += f", keeping {protocol['keep']:.0%}" if "keep" in protocol else ""
        if recipe := protocol.get("classifier_recipe") or protocol.get("extractor_recipe"):
            how += f", a ResNet-{recipe['depth']} of {recipe['steps']:,} steps"
        for name, value in record.items():
            yield (
                f"{protocol['step']:,}",
                name,
                shown(name, value, protocol),
                published.get(name, ""),
                how,
                _against(protocol, data),
            )


def _against(protocol: dict[str, Any], data: dict[str, Any]) -> str:
    if "statistics" in protocol:
        return f"the statistics in {last_name(protocol['statistics'])}"
    if "reference" not in protocol:
        return "nothing"
    whose = "the training data" if protocol["reference_digest"] == data["digest"] else "not the training data"
    place = " ".join(filter(None, (last_name(protocol["reference"]), protocol["split"])))
    return f"{protocol['reference_images']:,} images of {place}: {whose}"


def _attention(run: Workdir) -> Image.Image | None:
    if not attention.attention_resolutions(model := load(run.path)):
        return None
    labels = model.labels(4)
    maps = attention.attention_maps(model, model.latents(4), labels, attention.DEFAULT_POINTS)
    return attention.attention_figure(*maps, attention.DEFAULT_POINTS, model.titles(labels))
