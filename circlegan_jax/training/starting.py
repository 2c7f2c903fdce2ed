"""What comes before a run's first step: its state, compiling, and fitting its length to a time budget."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import say
from circlegan_jax.training import feeding, overview
from circlegan_jax.training.budget import Budget
from circlegan_jax.training.pacing import Pace
from circlegan_jax.training.run import Run
from circlegan_jax.training.state import State
from circlegan_jax.training.step import TrainStep
from circlegan_jax.training.tally import Tally

SAVING_SHARE = 0.3  # Saving and drawing compile too, for about this share of the step's time.


@dataclasses.dataclass(frozen=True)
class Compiled:
    step: TrainStep
    size: int  # steps in a dispatch
    for_steps: Callable[[int], jax.stages.Compiled]


def start(run: Run) -> tuple[Run, Compiled, State, Pace | None]:
    """The run with its length, and its packed state. Until this is done, a signal has nothing to save."""
    say(overview.summary(run.gan, run.mesh))
    if run.budget:
        hint = " --config.minutes sets another." if "minutes" not in run.settings.origin.overrides else ""
        say(f"The budget is {run.budget.minutes:g} minutes in all.{hint}")
    state = run.starting_state()
    say("Compiling the step...")
    began = time.monotonic()
    step, size = TrainStep(run.gan, run.mesh), feeding.steps_per_dispatch(run.gan, run.mesh.size)
    state, compiled = step.pack(state), Compiled(step, size, functools.cache(step.compile))
    for span in itertools.islice(feeding.spans(run.first_step, run.settings.steps, size), 1):
        compiled.for_steps(len(span))
    pace = None
    if budget := run.budget:
        reserve = 2 + SAVING_SHARE * (time.monotonic() - began)
        steps = _steps_within(budget, reserve, run, compiled, state)
        run = run.changed(steps=-(-(run.first_step + steps) // size) * size, **budget.spaced(run.settings, steps))
        settings, pace = run.settings, Pace(budget.began + budget.seconds, reserve, size)
        say(f"It will end near step {settings.steps:,}, at batch {settings.batch_size} and scale {settings.scale:g}.")
    if news := run.new_schedule():
        say(news)
    return run, compiled, state, pace


def _steps_within(budget: Budget, reserve: float, run: Run, compiled: Compiled, state: State) -> int:
    """Times real steps on a copy of the state, which leaves the run just as if it had been given its length."""
    copy, size = jax.tree.map(jnp.copy, state), compiled.size
    fixed = Tally.empty(compiled.step.metric_shapes), run.controls
    tally, controls = meshes.place(fixed, meshes.replicated(run.mesh))
    with contextlib.closing(feeding.device_batches(run.gan, run.mesh, run.dataset, 0, size)) as stream:

        def dispatch() -> None:
            nonlocal copy
            copy, _ = jax.block_until_ready(compiled.for_steps(size)(copy, tally, next(stream)[1], controls))

        return budget.steps_left(dispatch, size, reserve)
