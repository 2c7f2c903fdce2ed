"""`circlegan evaluate` and `circlegan tsne`."""

import argparse
import contextlib
import signal
from typing import Any

import jax
import numpy as np

from circlegan_jax import files, runtime, schema
from circlegan_jax.checkpoints import Checkpoint
from circlegan_jax.cli.common import chosen_classes, reference_of
from circlegan_jax.console import say
from circlegan_jax.data.classes import class_indices, readable
from circlegan_jax.data.sources import absolute_source, open_dataset
from circlegan_jax.errors import UserError
from circlegan_jax.evaluation import extractors
from circlegan_jax.evaluation.evaluator import Evaluator, Scores
from circlegan_jax.evaluation.features import extract
from circlegan_jax.evaluation.reference import Reference, relabelled
from circlegan_jax.exports import is_export
from circlegan_jax.fields import EvaluationSettings
from circlegan_jax.figures import grids, plots
from circlegan_jax.loading import load
from circlegan_jax.training.logs import write_scores


def _settings(args: argparse.Namespace, configured: dict[str, Any], **fixed: Any) -> EvaluationSettings:
    """Flags outrank the run's config."""
    names = ("extractor", "extractor_weights", "weights", "classifier_steps", "classifier_depth")
    given = {name: value for name in names if (value := getattr(args, name, None))}
    if given.get("extractor", configured.get("extractor")) != configured.get("extractor"):
        given.setdefault("extractor_weights", "")
    if getattr(args, "metrics", None):
        given["metrics"] = list(
            dict.fromkeys(name.strip().lower().replace("-", "_") for name in args.metrics.split(","))
        )
    elif given.get("extractor", "").startswith("dinov2"):
        given["metrics"] = ["fid"]
    settings = schema.build(EvaluationSettings, configured | given | fixed, "--")
    extractors.check_name(settings.extractor, settings.metrics)
    return settings


def evaluate(args: argparse.Namespace) -> None:
    if bool(args.workdir) == bool(args.images):
        raise UserError("Give either --workdir, to score a run, or --images and --reference, to score two sources.")
    if args.out and files.resolve(args.out).is_dir():
        raise UserError(f"--out must name a JSON file, and {args.out} is a folder.")
    runtime.start()
    if jax.distributed.is_initialized():  # Its handler waits for a training step, and there will be none.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    scores = _score_run(args) if args.workdir else _score_sources(args)
    shown = {
        name: value
        for name, value in scores.protocol.items()
        if name not in ("class_fids", "extractor_sha256", "reference_digest", "note")
    }
    say("; ".join(f"{name}: {value}" for name, value in shown.items() if value is not None))
    say("\n".join(f"{name:<28}{value:.5g}" for name, value in scores.values.items()))
    if "note" in scores.protocol:
        say(scores.protocol["note"])
    if args.out and jax.process_index() == 0:
        files.write_json(files.resolve(args.out), scores.to_json())


def _score_run(args: argparse.Namespace) -> Scores:
    if args.image_size:
        raise UserError("--image_size is for two sources. A run is scored at its own size.")
    checkpoint = None if is_export(args.workdir) else Checkpoint.find(args.workdir, args.step)
    config = checkpoint.meta["config"] if checkpoint else load(args.workdir).config
    settings = _settings(args, config["evaluation"], **({"num_samples": args.num} if args.num else {}))
    model = checkpoint.model(settings.weights) if checkpoint else load(args.workdir, args.step, args.weights)
    needs_reals = settings.metrics != ("is",) or settings.extractor == "classifier"
    reference = reference_of(args, model, args.reference_split) if needs_reals else None
    scores = Evaluator(settings, reference, args.batch_size or 0).score_model(model, args.seed, args.truncation)
    if checkpoint and checkpoint.path.parent.name == "checkpoints" and jax.process_index() == 0:
        with contextlib.suppress(OSError):  # This copy is for the report; someone else's run may be read-only.
            write_scores(checkpoint.path.parent.parent, scores.to_json())
    return scores


def _score_sources(args: argparse.Namespace) -> Scores:
    settings, split, data_dir, reference = _settings(args, {}), args.split or "train", args.data_dir or "", None
    images = open_dataset(args.images, args.image_size, split=split, data_dir=data_dir)
    if args.num and args.num < len(images):
        random = np.random.RandomState(schema.checked(args.seed, schema.Seed, "seed"))
        images = images.subset(np.sort(random.permutation(len(images))[: args.num]))
    if args.reference:
        real = open_dataset(args.reference, args.image_size, split=args.reference_split or split, data_dir=data_dir)
        reference = Reference(real, absolute_source(args.reference), data_dir)
    scores = Evaluator(settings, reference, args.batch_size or 0).score(images)
    return Scores(
        scores.values, {"source": absolute_source(args.images), "source_split": images.split, **scores.protocol}
    )


def tsne(args: argparse.Namespace) -> None:
    grids.picture_format(args.out)
    model = load(args.workdir, args.step, args.weights)
    if not model.class_names:
        raise UserError("This figure compares classes, and this model is unconditional.")
    classes = list(
        dict.fromkeys(
            class_indices(chosen_classes(args, model) or range(min(5, len(model.class_names))), model.class_names)
        )
    )
    if len(classes) > 10 or not 2 <= args.num <= 2000:
        raise UserError("This figure shows up to 10 classes, with --num from 2 to 2,000 images of each.")
    reference = reference_of(args, model)
    extractor = Evaluator(_settings(args, model.config["evaluation"], extractor="classifier"), reference).extractor
    real = relabelled(reference.dataset, model.class_names, "The real images")
    order = np.random.RandomState(0).permutation(len(real))
    rows = np.concatenate([order[real.labels[order] == label][: args.num] for label in classes])
    if not len(rows):
        raise UserError(f"{reference.source} has no images of these classes.")
    reals = extract(extractor, real.subset(rows), "Real images")
    fakes = extract(
        extractor, model.as_dataset(args.num * len(classes), classes, args.seed, args.truncation), "Samples"
    )
    names = {label: readable(model.class_names[label]) for label in classes}
    grids.save_image(plots.tsne(reals.values, reals.labels, fakes.values, fakes.labels, names), args.out)
    print(f"Wrote {args.out}")
