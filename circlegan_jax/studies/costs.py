"""What a study's runs will cost, before any has started."""

import dataclasses
import functools
import statistics

import jax
import numpy as np

from circlegan_jax.config.settings import Settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.runs.resuming import is_timed
from circlegan_jax.studies.plan import Plan
from circlegan_jax.studies.summary import markdown
from circlegan_jax.training.budget import USUAL_MINUTES
from circlegan_jax.training.dry_run import guessed_seconds
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.overview import iteration_flops

# An iteration's FLOPs and its measured seconds, for cifar10 and for imagenet128: see docs/performance.md.
TIMED_GPUS = {"H200": ((723e9, 3.74e-3), (23_675e9, 67.8e-3))}
SEARCH_RUNS = 3  # at the least


@functools.cache
def accelerator_flops(settings: Settings) -> float:
    """An iteration's, in the accelerators' forms, so that the count is the same on any machine."""
    return iteration_flops(GAN(settings, Backend("gpu")))


def _hours_of_a_run(settings: Settings) -> list[float]:
    """Here, and on each of TIMED_GPUS."""
    if is_timed(settings):
        platforms = [jax.default_backend(), *["gpu"] * len(TIMED_GPUS)]
        return [float(USUAL_MINUTES[one] if settings.minutes == "auto" else settings.minutes) / 60 for one in platforms]
    gan = GAN(settings, Backend.detect(settings.precision))
    seconds = [guessed_seconds(gan, iteration_flops(gan), 1)]
    for timings in TIMED_GPUS.values():
        slope, overhead = statistics.linear_regression(*zip(*timings, strict=True))
        seconds.append(overhead + slope * accelerator_flops(settings))
    return [settings.steps * each / 3600 for each in seconds]


def forecast(plan: Plan) -> str:
    """A table of each arm's hours, with its published scores if it has any. It needs no data."""
    runs, lines, total = plan.seeds + SEARCH_RUNS * plan.search_rates, [], np.zeros(1 + len(TIMED_GPUS))
    metrics = list(dict.fromkeys(name for arm in plan.arms if arm.paper for name in arm.paper.published))
    # Most data has classes, and their number hardly changes the work.
    fitted = [arm.settings.fitted(arm.settings.data.num_classes or 10) for arm in plan.arms]
    for arm, settings in zip(plan.arms, fitted, strict=True):
        settings.check_sound()
        if plan.equal_compute:
            steps = fitted[0].steps * accelerator_flops(fitted[0]) / accelerator_flops(settings)
            settings = dataclasses.replace(settings, steps=max(round(steps), 1))
        total += (hours := runs * np.array(_hours_of_a_run(settings)))
        published = [str(arm.paper.published.get(name, "")) if arm.paper else "" for name in metrics]
        length = "timed" if is_timed(settings) else f"{settings.steps:,}"
        lines.append([arm.title, *published, length, str(runs), *map(_hours, hours)])
    heading = ["", *(f"published {name}" for name in metrics), "steps", "runs", "hours here"]
    heading += [f"hours on one {name}" for name in TIMED_GPUS]
    lines.append(["in all", *[""] * len(metrics), "", str(runs * len(plan.arms)), *map(_hours, total)])
    return (
        f"{markdown([heading, *lines])}\nThe hours are of training on one device, without compiling or scoring. "
        "Those here are a rough guess.\nA GPU's are read off a line through its timed steps of cifar10 and "
        "imagenet128, by FLOPs."
    )


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.2g}" if hours < 10 else f"{hours:.0f}"
