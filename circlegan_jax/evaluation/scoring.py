"""`evaluate`: scores a run, or any images against any others."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from circlegan_jax.config.sections import EvaluationSettings, Weights
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.sources import absolute_source, open_dataset
from circlegan_jax.evaluation import extractors
from circlegan_jax.evaluation.evaluator import Evaluator
from circlegan_jax.evaluation.reference import Reference
from circlegan_jax.evaluation.statistics import Statistics
from circlegan_jax.models.exports import is_export
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files, outputs, runtime, schema
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import Size


def evaluate(
    workdir: files.PathLike | None = None,
    *,
    images: files.PathLike | None = None,
    reference: str | None = None,
    metrics: str | Sequence[str] | None = None,
    extractor: str | None = None,
    extractor_weights: str | None = None,
    num: int | None = None,
    seed: int = 0,
    truncation: float | None = None,
    step: int | str | None = None,
    weights: Weights | None = None,
    split: str | None = None,
    reference_split: str | None = None,
    data_dir: str | None = None,
    labels: files.PathLike | None = None,
    label_column: str | None = None,
    image_size: Size | None = None,
    batch_size: int | None = None,
    classifier_steps: int | None = None,
    classifier_depth: int | None = None,
    classifier_schedule: str | None = None,
    class_shares: str | None = None,
    num_reference: int | None = None,
    keep: float = 1,
    out: files.PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Scores the run or export in `workdir`, or else the source `images`, against real images.

    The keywords are the flags of `circlegan evaluate`, and those left out take the run's own `evaluation` section.
    It returns a number for each metric, with the "protocol" that gave them, and writes the same to `out` as JSON.
    """
    if bool(workdir) == bool(images):
        raise UserError("Give either --workdir, to score a run, or --images and --reference, to score two sources.")
    if workdir and image_size:
        raise UserError("--image_size is for two sources. A run is scored at its own size.")
    if images and (keep != 1 or truncation):
        raise UserError("--keep and --truncation change how a run's samples are drawn, so they need --workdir.")
    if out and files.resolve(out).is_dir():
        raise UserError(f"--out must name a JSON file, and {out} is a folder.")
    if out:
        outputs.check_out(out, "scores", overwrite, (images, reference))
    given = {"metrics": metrics, "extractor": extractor, "extractor_weights": extractor_weights, "weights": weights}
    given |= {"classifier_steps": classifier_steps, "classifier_depth": classifier_depth}  # type: ignore[dict-item]
    given |= {"classifier_schedule": classifier_schedule, "num_reference": num_reference}  # type: ignore[dict-item]
    if statistics := Statistics.read(reference):
        given["metrics"] = metrics or "fid"

    def score_run(workdir: files.PathLike) -> dict[str, Any]:
        checkpoint = None if is_export(workdir) else Checkpoint.find(workdir, step)
        config = checkpoint.meta["config"] if checkpoint else load(workdir).config
        if config["evaluation"]["weights"] == "raw":  # A paper's, which an export of the first release does not say.
            config["evaluation"].setdefault("classifier_schedule", "published")
        settings = chosen_settings(config["evaluation"], num_samples=num, class_shares=class_shares, **given)
        if out:
            outputs.check_out(out, "scores", overwrite, [config["data"]["source"]])
        model = checkpoint.model(settings.weights) if checkpoint else load(workdir, step, weights)
        needs_reals = settings.metrics != ("is",) or settings.extractor == "classifier"
        place = (reference, reference_split or split, data_dir)
        real = statistics or (
            Reference.of(model, *place, labels=labels, label_column=label_column) if needs_reals else None
        )
        record = Evaluator(settings, real, batch_size or 0).score_model(model, seed, truncation, keep).to_json()
        if checkpoint and (run := Workdir.of_checkpoint(checkpoint.path)) and jax.process_index() == 0:
            with contextlib.suppress(OSError):  # This copy is for the report; someone else's run may be read-only.
                run.write_scores(record)
        return record

    def score_source(source: str) -> dict[str, Any]:
        settings, folder, real = chosen_settings({}, **given), data_dir or "", None
        labelling: dict[str, Any] = {"labels": str(labels or ""), "label_column": label_column or ""}
        own = labelling if labels == "none" or not reference else {}
        scored = open_dataset(source, image_size, split=split or "train", data_dir=folder, **own)
        if num and num < len(scored):
            random = np.random.RandomState(schema.checked(seed, schema.Seed, "seed"))
            scored = scored.subset(np.sort(random.permutation(len(scored))[:num]))
        if reference and not statistics:
            reading = Reading(reference_split or split or "train", folder, **labelling).located()
            dataset = open_dataset(reference, image_size, None, reading.split, folder, **labelling)
            real = Reference(dataset, absolute_source(str(reference)), reading)
        scores = Evaluator(settings, statistics or real, batch_size or 0).score(scored)
        protocol = {"source": absolute_source(source), "source_split": scored.split, **scores.protocol}
        return {**scores.values, "protocol": protocol}

    with runtime.on_all_devices():
        record = score_run(workdir) if workdir else score_source(str(images))
    if out and jax.process_index() == 0:
        files.write_json(files.resolve(out), record)
    return record


def chosen_settings(configured: dict[str, Any], **choices: Any) -> EvaluationSettings:
    """A run's `evaluation` section, under the choices that are not None."""
    given = {name: value for name, value in choices.items() if value or value == 0}
    if given.get("extractor", configured.get("extractor")) != configured.get("extractor"):
        given.setdefault("extractor_weights", "")
    if metrics := given.get("metrics"):
        names = metrics.split(",") if isinstance(metrics, str) else metrics
        given["metrics"] = list(dict.fromkeys(name.strip().lower().replace("-", "_") for name in names))
    elif given.get("extractor", "").startswith("dinov2"):
        given["metrics"] = ["fid"]
    settings = schema.build(EvaluationSettings, configured | given, "--")
    extractors.check_name(settings.extractor, settings.metrics)
    return settings
