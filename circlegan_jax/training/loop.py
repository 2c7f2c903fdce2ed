"""The training loop."""

import collections
import contextlib
import shlex
from collections.abc import Sequence

import jax
from ml_collections import ConfigDict

from circlegan_jax.config.settings import Settings
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files, runtime, user_code
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import Forecast, program, progress, say
from circlegan_jax.support.errors import Stopped, naming_memory_limits
from circlegan_jax.training import feeding
from circlegan_jax.training.callbacks import Callback, Progress
from circlegan_jax.training.pacing import Pace
from circlegan_jax.training.recorder import Recorder
from circlegan_jax.training.run import OPEN_ENDED, Run
from circlegan_jax.training.scorer import Scorer
from circlegan_jax.training.signals import StopRequests
from circlegan_jax.training.starting import Compiled, start
from circlegan_jax.training.state import State
from circlegan_jax.training.tally import Tally
from circlegan_jax.training.watch import warning

MOST_QUEUED = 2  # dispatches that an accelerator has yet to finish


def train(config: ConfigDict, workdir: files.PathLike, callbacks: Sequence[Callback] = ()) -> Model:
    """Trains in `workdir` for `config.steps` or `config.minutes`, from its latest checkpoint. Returns the model.

    `config` comes from `load_config`. On a resume, the fields that you have not set keep the run's own values.
    On SIGTERM, SIGHUP or Ctrl-C it saves, and raises `Stopped`. If a loss turns non-finite, it raises `Diverged`.

    Each of `callbacks` is called with a `Progress` at each step that logs, draws or scores, in the first process.
    If one raises an exception, the run saves and stops, and then that exception goes on to you.
    """
    began = runtime.job_start()
    settings, folder = Settings.from_dict(config.to_dict()), Workdir.at(workdir)
    user_code.trust(settings.to_dict()["origin"]["code"])
    remedy = (
        "Set --config.remat=True, use more devices (with --config.shard_optimizer=True), or lower batch_size "
        f"(now {settings.batch_size}), data.image_size, scale or the widths. The light networks take no remat.\n"
        "There is no gradient accumulation: these losses and norms span the batch, so it would be another method."
    )
    with runtime.on_all_devices(), folder.claim(), naming_memory_limits(remedy):
        run = Run.open(settings, folder, began)
        scorer = Scorer(run)
        if run.first_step >= run.settings.steps and not scorer.is_due(run.first_step):
            length = "minutes" if run.settings.minutes else "steps"
            say(f"The run in {folder} has finished, at step {run.first_step:,}. To go on, raise --config.{length}.")
            if fault := warning(folder):
                say(fault)
            return load(workdir)
        run, compiled, state, pace = start(run)
        run, step, stop_signal = _train(run, scorer, compiled, state, pace, callbacks)
    flag = shlex.quote(f"--workdir={workdir}")
    if step < run.settings.steps or scorer.is_due(step):
        say(f"Stopped, and saved step {step:,} in {folder}. Run the same command to resume.")
        raise Stopped(step, stop_signal)
    fault = warning(folder)
    say(
        f"Finished {step:,} steps{', but the samples are not sound' * bool(fault)}. "
        f"The sample grid is {folder.grid(step)}"
    )
    say(fault or f"To draw more: {program()} sample {flag} --num=100 --out=grid.png")
    return load(workdir)


def _train(
    run: Run, scorer: Scorer, compiled: Compiled, state: State, pace: Pace | None, callbacks: Sequence[Callback]
) -> tuple[Run, int, int]:
    """The run at its last length, the step that it reached, and the signal that stopped it there, if any."""
    scorer.run, fed = run, run.changed(steps=OPEN_ENDED) if pace else run
    settings, first, train_step, size = run.settings, run.first_step, compiled.step, compiled.size
    tally = Tally.empty(train_step.metric_shapes, run.resumed.meta["tally"] if run.resumed else None)
    tally, controls = meshes.place((tally, run.controls), meshes.replicated(run.mesh))
    queued: collections.deque[Tally] = collections.deque()
    most_queued = 0 if run.gan.backend.platform == "cpu" else MOST_QUEUED

    def score_if_due(step: int) -> None:
        if scorer.is_due(step):
            recorder.checkpoints.wait()
            with stops.at_once():
                scorer.score(step, recorder)

    def report(event: Progress) -> None:
        for callback in callbacks if not failures else ():
            try:
                callback(event)
            except Exception as error:  # It must not cost the steps since the last save.
                failures.append(error)
                return stops.request()

    step, failures = first, list[Exception]()
    forecast = Forecast("Training", -(-(settings.steps - first) // size), least_seconds=0)
    with (
        StopRequests() as stops,
        contextlib.closing(Recorder(run, train_step.unpack, report)) as recorder,
        contextlib.closing(feeding.device_batches(fed.gan, run.mesh, run.dataset, first, size)) as stream,
        progress(None, "Training", initial=first, total=settings.steps, unit="step") as bar,
    ):
        say(f"Some of the real images, as the networks see them, are in {run.workdir.reals}")
        score_if_due(first)
        for span, batches in stream:
            state, tally = compiled.for_steps(len(span))(state, tally, batches, controls)
            queued.append(tally)
            if len(queued) > most_queued:
                jax.block_until_ready(queued.popleft())  # Later ones are queued, so the device never waits for this.
            step, stopping = span.stop, stops.due()
            if length := pace and pace.revised(run.settings, step):
                run = scorer.run = run.changed(steps=length)
                controls, bar.total = meshes.place(run.controls, meshes.replicated(run.mesh)), length
                recorder.follow(run)
            tally = recorder.after_step(step, state, tally, stopping or bool(length))  # A resume must know the length.
            if recorder.logged_step == step:
                bar.set_postfix(
                    {name: f"{recorder.latest_row[name]:.3f}" for name in ("loss_d", "loss_g")}, refresh=False
                )
            bar.update(len(span))
            forecast.tick(state.step)
            if stopping:
                break
            score_if_due(step)
            if step == run.settings.steps:
                break
    if failures:
        say(f"A callback failed, so the run has stopped, with step {step:,} saved.")
        raise failures[0]
    return run, step, stops.received
