"""Corrects a timed run's length once, by its real pace, while that length has had no effect on it."""

import dataclasses
import itertools
import math
import time

from circlegan_jax.config.settings import Settings
from circlegan_jax.support.mesh import agreed

WATCHED_SHARE = 0.7  # of the steps before the rates begin to fall
FEWEST_STRETCHES = 3


@dataclasses.dataclass
class Pace:
    """A few seconds of steps say little of a whole run, with its logs, its saves and the machine's slow spells."""

    deadline: float  # on time.monotonic's clock
    reserve: float  # seconds for the first save, which compiles
    size: int  # steps in a dispatch
    marks: list[tuple[int, float]] = dataclasses.field(default_factory=list)  # each log step, and its time
    settled: bool = False

    def revised(self, settings: Settings, step: int) -> int | None:
        """After each dispatch. Once, it gives a new length, under which the steps so far would have been the same."""
        steady_share = 1 - max(settings.generator.decay_share, settings.discriminator.decay_share)
        self.settled |= bool(settings.schedules) or step >= steady_share * settings.steps
        if self.settled or (self.marks and step % settings.log_every):
            return None
        self.marks.append((step, time.monotonic()))
        (first, began), now = self.marks[0], self.marks[-1][1]
        progress = max((step - first) / (settings.steps - first), (now - began) / max(self.deadline - began, 1))
        watched = WATCHED_SHARE * (steady_share * settings.steps - first) / (settings.steps - first)
        if len(self.marks) <= FEWEST_STRETCHES or agreed(progress) < watched:
            return None
        stretches = [(b[1] - a[1], b[0] - a[0]) for a, b in itertools.pairwise(self.marks)]
        seconds, steps = map(sum, zip(*sorted(stretches)[:-1], strict=True))  # The slowest may have compiled.
        has_saved = step > min(settings.sample_every, settings.checkpoint_every) + first
        left = self.deadline - now - (0 if has_saved else self.reserve)
        self.settled = True
        fitting = in_round_numbers(agreed(step + max(left, 0) * steps / seconds))
        return -(-max(fitting, math.ceil(step / steady_share) + 1) // self.size) * self.size


def in_round_numbers(steps: float) -> int:
    return int(round(steps, 1 - int(math.log10(steps))))
