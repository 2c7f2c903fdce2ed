"""The GPU list, in its order of importance."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

from benchmarks.gpu import timings, trainings
from benchmarks.gpu.job import Job, Record

STEP_SECONDS, CLASSIFIER_STEP_SECONDS = 0.004, 0.0035  # of an H100


@dataclasses.dataclass(frozen=True)
class Piece:
    name: str
    run: Callable[[Job], Record]
    seconds: float  # of the GPU, about
    # The main pieces run one after another. One at a time runs beside them, and those that are timed run alone, last.
    lane: Literal["main", "beside", "alone"]
    is_ready: Callable[[], object] = lambda: True


def pieces_of(job: Job) -> list[Piece]:
    def after(name: str) -> Callable[[], bool]:
        return job.record(name).exists

    def trial(name: str, changes: dict[str, str], slowness: float = 1) -> Piece:
        run = functools.partial(trainings.trial, name=name, changes=changes)
        seconds = slowness * trainings.TRIAL_STEPS * STEP_SECONDS
        return Piece(name, run, seconds, "beside", lambda: trainings.first_fault(job))

    classifier_seconds = job.classifier_steps * CLASSIFIER_STEP_SECONDS
    return [
        Piece("paper", trainings.paper, job.paper_steps * STEP_SECONDS, "main"),
        Piece("classifier_of_reals", trainings.classifier_of_reals, classifier_seconds, "beside"),
        Piece("paper_scores", trainings.paper_scores, classifier_seconds + 60, "main", after("paper")),
        trial("held_norms", {"head.hold": "norms"}),
        trial("float32", {"precision": "float32"}, slowness=2),
        Piece("steady", trainings.steady, trainings.STEADY_STEPS * STEP_SECONDS, "beside"),
        Piece("resume", trainings.resume, 5, "beside", after("steady")),
        trial("held_rms", {"head.hold": "rms"}),
        Piece("folder", trainings.folder, 1850, "alone"),
        *(
            Piece(f"speed_{name}", functools.partial(timings.contestant, name=name), 50, "alone")
            for name in timings.CONTESTANTS
        ),
        *(
            Piece(f"race_{config}", functools.partial(timings.against_torch, config=config), 500, "alone")
            for config in ("cifar10", "imagenet128", "imagenet128_attention", "sagan_imagenet128")
        ),
        Piece("reference", timings.reference, 300, "alone"),
    ]
