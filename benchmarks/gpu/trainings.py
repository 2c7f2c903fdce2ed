"""The pieces that train and score: the paper's run, trials that change one thing in it, and `folder`."""

import contextlib
import dataclasses
import pathlib
import shutil
import statistics
import time
from typing import Any

import jax
import numpy as np

import circlegan_jax
from benchmarks.gpu.job import Job, Record, python
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation import classifier
from circlegan_jax.models import exports
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.studies.tables import TABLES

TRIAL_STEPS, STEADY_STEPS, TRIAL_CHECKS = 7_500, 20_000, 1_250


class Reached(Exception):
    """Stops a trial early, so that its rates stay those of the whole run."""


def paper(job: Job) -> Record:
    flags = (f"--config.{field}={value}" for field, value in job.fields().items())
    python("main.py", "--config=configs/cifar10.py", f"--workdir={job.paper_run.path}", *flags)
    _export_in_float16(circlegan_jax.load(job.paper_run.path), job.out / "generator")
    return _summary(job, "paper")


def classifier_of_reals(job: Job) -> Record:
    """Trains it ahead of the scoring, which then finds it in the cache."""
    accuracy = classifier.accuracy(classifier.trained_classifier(_reals(job), _recipe(job)), _reals(job, "test"))
    return {"recipe": dataclasses.asdict(_recipe(job)), "accuracy": accuracy}


def paper_scores(job: Job) -> Record:
    published = next(row.published for row in TABLES["cifar10"] if row.config == "cifar10")
    return _scores(job, "paper", "gan_train,gan_test,fid,precision,recall", 50_000) | {"published": published}


def first_fault(job: Job) -> int | None:
    """The first saved step of the paper's run that has too many outliers. A rehearsal takes its second."""
    checks = job.paper_run.checks()
    bad = checks[1:] if job.rehearse else [check for check in checks if check["outliers"] > 0.02]
    return bad[0]["step"] if bad else None


def trial(job: Job, name: str, changes: dict[str, Any]) -> Record:
    """Goes on from the last save before the fault, with one change. The paper's run is the control."""
    start = max((step for step in job.paper_run.kept_steps() if step < (first_fault(job) or 0)), default=0)
    branch = {"branch_from": str(job.paper_run.checkpoint(start))} if start else {}
    _train_until(job, name, changes | branch, start + job.scaled(TRIAL_STEPS))
    return {"changes": changes, "from_step": start} | _summary(job, name)


def steady(job: Job) -> Record:
    """The steady head from the start, scored beside the paper's run at the same step."""
    _train_until(job, "steady", {"head.name": "steady_circle"}, step := job.scaled(STEADY_STEPS))
    scores = {name: _scores(job, name, "gan_test,fid,precision,recall", 10_000, step) for name in ("steady", "paper")}
    return _summary(job, "steady") | {"scores": scores}


def resume(job: Job) -> Record:
    """A new process goes on from a save, with its step from the compile cache."""
    start, began = max(Workdir.at(job.workdirs / "steady").kept_steps()), time.monotonic()
    _train_until(job, "steady", {"head.name": "steady_circle"}, start + job.scaled(TRIAL_CHECKS))
    rows = [row for row in Workdir.at(job.workdirs / "steady").metrics() if row["step"] >= start]
    return {"from_step": start, "seconds": time.monotonic() - began, "before": rows[0], "after": rows[1]}


def folder(job: Job) -> Record:
    """With its default half hour, which shows whether a budget's sizes and its timing suit a GPU."""
    fields: dict[str, Any] = {"data.source": job.photos or job.source}
    fields |= {"discriminator.pretrained": job.resnet} if job.resnet else {}
    fields |= {"minutes": 0.5, "data.image_size": 16} if job.rehearse else {}
    circlegan_jax.train(circlegan_jax.load_config("folder", fields), job.workdirs / "folder")
    config = Workdir.at(job.workdirs / "folder").config()
    return _summary(job, "folder") | {name: config[name] for name in ("scale", "batch_size")}


def _train_until(job: Job, name: str, changes: dict[str, Any], step: int) -> None:
    def stop_there(progress: circlegan_jax.Progress) -> None:
        if progress.step >= step:
            raise Reached

    fields = job.fields() | {"checkpoint_every": job.scaled(TRIAL_CHECKS)} | changes
    if step not in Workdir.at(job.workdirs / name).kept_steps():
        with contextlib.suppress(Reached):
            circlegan_jax.train(circlegan_jax.load_config("cifar10", fields), job.workdirs / name, [stop_there])


def _summary(job: Job, name: str) -> Record:
    """It also leaves uncurated samples. The median step is that of a shared GPU, where other pieces ran beside it."""
    run = Workdir.at(job.workdirs / name)
    for weights in ("averaged", "raw"):
        picture = job.out / f"{name}_{weights}.png"
        circlegan_jax.save_samples(circlegan_jax.load(run.path, weights=weights), picture, num=200, overwrite=True)
    times = sorted(row["seconds_per_step"] for row in run.metrics())
    return {
        "device": jax.devices()[0].device_kind,
        "steps": max(run.kept_steps()),
        "seconds_per_step": {"median": statistics.median(times), "fastest_tenth": times[len(times) // 10]},
        "checks": [{name: check[name] for name in ("step", "outliers", "repeats")} for check in run.checks()],
    }


def _recipe(job: Job) -> classifier.Recipe:
    return classifier.Recipe(8 if job.rehearse else classifier.PUBLISHED.depth, job.scaled(job.classifier_steps))


def _reals(job: Job, split: str = "train") -> Dataset:
    return circlegan_jax.open_dataset(job.source, 32, 3, split=split)


def _scores(job: Job, name: str, metrics: str, samples: int, step: int | None = None) -> Record:
    """The features are those of the classifier of real images, since Inception would need a download."""
    recipe = _recipe(job)
    return circlegan_jax.evaluate(
        job.workdirs / name,
        step=step,
        metrics=metrics,
        extractor="classifier",
        num=100 if job.rehearse else samples,
        num_reference=100 if job.rehearse else 10_000,
        classifier_steps=recipe.steps,
        classifier_depth=recipe.depth,
    )


def _export_in_float16(model: circlegan_jax.Model, out: pathlib.Path) -> None:
    """With no program beside them, the weights take a quarter of an export's room."""
    shutil.rmtree(out, ignore_errors=True)
    halved = model.variables | {"params": jax.tree.map(np.float16, model.variables["params"])}
    exports.write_export(dataclasses.replace(model, variables=halved), out)
    (out / "generator.jaxexport").unlink()
