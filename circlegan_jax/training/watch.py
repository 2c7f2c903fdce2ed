"""Checks the samples at each save, says when they go bad, and remembers the last step at which they were sound."""

import functools
import shlex
from typing import Any

import numpy as np
from scipy import stats

from circlegan_jax.evaluation.health import Findings, Yardstick
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support.errors import listing
from circlegan_jax.training.run import Run

LEAST_SAMPLES, MOST_SAMPLES, SAMPLES_OF_A_CLASS = 256, 1024, 8
IMAGES_PER_SAMPLE = 64  # One sample is checked for so many images of training, which keeps the cost near 1%.
FALSE_ALARMS = 0.01  # the chance that samples which are just at a limit raise an alarm
WORDING = {"outliers": "lie far outside the range of the real images", "repeats": "have a twin among the samples"}
# The shares that pass: of all samples, and of one class's. For repeats, they come on top of what chance gives.
LIMITS = {"outliers": (0.015, 0.25), "repeats": (0.15, 0.4)}


class Watch:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.checks = [check for check in run.workdir.checks() if run.resumed and check["step"] <= run.first_step]

    @functools.cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick.of(self.run.dataset, self.is_conditional)

    @property
    def is_conditional(self) -> bool:
        return bool(self.run.class_names) and self.run.settings.generator.network.uses_labels

    def labels(self, step: int) -> np.ndarray:
        """Those to draw. Where the classes are too many for one check, each check takes other ones."""
        settings, counts = self.run.settings, self.run.dataset.class_counts if self.is_conditional else [1]
        classes = np.random.RandomState(step).permutation(np.flatnonzero(counts))
        affordable = settings.checkpoint_every * settings.batch_size // IMAGES_PER_SAMPLE
        count = min(max(affordable, LEAST_SAMPLES), max(MOST_SAMPLES, SAMPLES_OF_A_CLASS * len(classes)))
        return np.resize(classes[: count // SAMPLES_OF_A_CLASS], count)

    def check(self, step: int, models: list[Model]) -> dict[str, Any]:
        """Records and returns the worst of what the models' samples show. A run is sound only if all of them are."""
        labels, names = self.labels(step), self.run.class_names if self.is_conditional else []
        drawn = (model.as_dataset(len(labels), labels if names else None) for model in models)
        found = [self.yardstick.check(samples) for samples in drawn]
        check: dict[str, Any] = {"step": step, "samples": len(labels), "faults": [], "classes": {}}
        for measure in WORDING:
            judged = [(fault_of(measure, one, names), getattr(one, measure).mean(), one) for one in found]
            fault, share, worst = max(judged, key=lambda entry: (bool(entry[0]), entry[1]))
            check[measure] = float(share)
            check["faults"] += [fault] if fault else []
            for label in np.unique(worst.labels[getattr(worst, measure)]) if names else ():
                of_class = float(getattr(worst, measure)[worst.labels == label].mean())
                check["classes"].setdefault(names[label], dict.fromkeys(WORDING, 0.0))[measure] = of_class
        self.checks.append(check)
        self.run.workdir.write_checks(self.checks)
        return check

    def news(self) -> str:
        """What to tell the user after a check: that it found a fault, or that the last one's fault has gone."""
        if self.checks[-1]["faults"]:
            return warning(self.run.workdir)
        was_bad = len(self.checks) > 1 and self.checks[-2]["faults"]
        return f"At step {self.checks[-1]['step']:,} the samples are sound again." if was_bad else ""


def fault_of(measure: str, found: Findings, names: list[str]) -> str:
    """In words, if more samples are flagged than the limits allow, beyond doubt: of them all, or of some classes."""
    flagged, (overall, of_a_class) = getattr(found, measure), LIMITS[measure]
    chance = found.chance if measure == "repeats" else np.zeros(len(flagged))

    def exceeds(rows: Any, limit: float, tests: int) -> bool:
        passing = limit + (1 - limit) * chance[rows].mean()
        return stats.binom.sf(flagged[rows].sum() - 1, len(flagged[rows]), passing) < FALSE_ALARMS / tests

    labels = np.unique(found.labels) if names else np.zeros(0, int)
    classes = [names[label] for label in labels if exceeds(found.labels == label, of_a_class, len(labels))]
    if not classes and not exceeds(slice(None), overall, 1):
        return ""
    above_all = f", above all in {listing(classes, 5)}" if 0 < len(classes) < len(labels) else ""
    return f"{flagged.mean():.1%} of the samples {WORDING[measure]}{above_all}"


def warning(workdir: Workdir) -> str:
    """What was wrong at the run's latest check, and what to do. Empty if nothing was."""
    checks, sound = workdir.checks(), workdir.last_sound_step()
    if not checks or not checks[-1]["faults"]:
        return ""
    text = f"Warning: at step {checks[-1]['step']:,}, {', and '.join(checks[-1]['faults'])}."
    if sound is None:
        return f"{text}\nNo saved step has been sound so far. If that lasts, start again with lower learning rates."
    branch = shlex.quote(f"--config.branch_from={workdir.checkpoint(sound)}")
    return (
        f"{text}\nThe last sound step is {sound:,}, and it will be kept. Sample from it with --step={sound}, "
        f"or go on from it in a new --workdir, with lower learning rates and {branch}"
    )
