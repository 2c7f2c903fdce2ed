"""Fits a run to a time: its networks and its batch to the devices' speed, and its length to the step's own."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.config.settings import Settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.runs.resuming import INTERVALS, is_timed, told_fields
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.mesh import agreed
from circlegan_jax.training.pacing import in_round_numbers

USUAL_MINUTES = {"cpu": 10.0, "gpu": 30.0, "tpu": 30.0}
SCALES = (0.5, 0.75, 1, 1.5, 2, 3, 4)
# Scale 1 was tuned on this much work for each pixel of an image: five minutes at 300 GFLOP/s, at 64 px.
TUNED_WORK = 300 * 300e9 / 64**2
H100_RATE = 600e12  # assumed
SECONDS_APART = dict(zip(INTERVALS, (20, 40), strict=True))  # the least between sample grids, and between saves
USUAL_DELAY = 1.08  # a whole run's mean step, with its logs, saves and slow spells, over a quick step


@dataclasses.dataclass(frozen=True)
class Budget:
    """What is left of `minutes` for this process to spend."""

    minutes: float
    seconds: float
    began: float  # on time.monotonic's clock

    @classmethod
    def of(cls, asked: Settings, stored: dict[str, Any] | None, step: int, began: float) -> "Budget | None":
        """None if `steps` decides. `stored` is the config of the run that goes on from `step`."""
        if not is_timed(asked) or (stored and "minutes" not in told_fields(asked)):
            return None
        minutes = USUAL_MINUTES[jax.default_backend()] if asked.minutes == "auto" else float(asked.minutes)
        if not stored:
            return cls(minutes, 60 * minutes, began)
        if minutes == stored["minutes"]:
            return None
        spent = stored["minutes"] * step / stored["steps"]
        if minutes <= spent:
            raise UserError(
                f"minutes counts the whole run, and this one has had about {spent:.3g}. Give more than that."
            )
        return cls(minutes, 60 * (minutes - spent), began)

    def sized(self, settings: Settings, images: int, devices: int, compiled_for: bool = False) -> Settings:
        """Fills in the scale and the batch, unless the user has chosen them. `compiled_for`: for an absent GPU."""
        rate = devices * (H100_RATE if compiled_for else matrix_rate(Backend.detect(settings.precision)))
        on_cpu = jax.default_backend() == "cpu" and not compiled_for
        pixels, told = settings.setup.height * settings.setup.width, told_fields(settings)
        scale, batch = size_for(60 * self.minutes * rate, pixels, images, on_cpu)
        picked = {"scale": scale, "batch_size": -(-batch // devices) * devices}
        return dataclasses.replace(settings, **{name: value for name, value in picked.items() if name not in told})  # type: ignore[arg-type]

    def steps_left(self, dispatch: Callable[[], None], size: int, reserve: float) -> int:
        """Times `dispatch`, which runs `size` steps on a copy of the state. `reserve` is the seconds for saving."""
        times: list[float] = []
        while len(times) < 2 or agreed(sum(times[1:])) < min(self.seconds / 40, 20):  # The first is slower.
            start = time.monotonic()
            dispatch()
            times.append(time.monotonic() - start)
        left = self.seconds - (time.monotonic() - self.began) - reserve
        if left < self.seconds / 4:
            say(
                "Reading the data and compiling took most of the budget, which leaves little to train in. "
                "Both are now cached: to go on afterwards, run the same command with a larger --config.minutes."
            )
        quick = float(np.quantile(times[1:], 0.2))  # One slow spell in these few seconds would sway a mean.
        return in_round_numbers(agreed(max(left / (USUAL_DELAY * quick) * size, 1)))

    def spaced(self, settings: Settings, steps: int) -> dict[str, int]:
        """The intervals for so many more steps. On a fast device, grids and saves would take much of the time."""
        told, widened = told_fields(settings), {}
        for name, least in SECONDS_APART.items():
            if name not in told:
                choices = [factor * getattr(settings, name) for factor in (1, 2, 5, 10, 20, 50, 100)]
                widened[name] = next((every for every in choices if self.seconds * every / steps >= least), choices[-1])
        return widened


def size_for(work: float, pixels: int, images: int, on_cpu: bool) -> tuple[float, int]:
    """The scale and the batch for so many FLOPs. Half of any gain goes to G's size, and half to more images."""
    wanted = min((work / max(pixels, 64**2) / TUNED_WORK) ** 0.25, max(images / 250, 1) ** 0.5)
    scale = min(SCALES, key=lambda scale: abs(math.log(scale / wanted)))
    return scale, 16 if on_cpu else 32 if scale < 3 else 64


@functools.cache
def matrix_rate(backend: Backend) -> float:
    """One device's FLOPs a second, in large matrix products."""
    side = 2048 if backend.platform == "cpu" else 8192
    matrix, square, times = jnp.ones((side, side), backend.dtype), jax.jit(lambda x: x @ x), []
    for _ in range(5):
        start = time.monotonic()
        square(matrix).block_until_ready()
        times.append(time.monotonic() - start)
    return agreed(2 * side**3 / min(times))
