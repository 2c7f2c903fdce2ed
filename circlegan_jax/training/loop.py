"""The training loop."""

import collections
import contextlib
import shlex
from collections.abc import Generator

import jax
from ml_collections import ConfigDict

from circlegan_jax import files, runtime
from circlegan_jax import mesh as meshes
from circlegan_jax.console import program, progress, say
from circlegan_jax.data.stream import Stream
from circlegan_jax.errors import naming_memory_limits
from circlegan_jax.settings import Settings
from circlegan_jax.training import overview
from circlegan_jax.training.recorder import Recorder
from circlegan_jax.training.run import Run, claim
from circlegan_jax.training.scorer import Scorer
from circlegan_jax.training.signals import StopRequests
from circlegan_jax.training.step import Batches, Controls, TrainStep, batches_per_step
from circlegan_jax.training.tally import Tally


def train(config: ConfigDict, workdir: files.PathLike) -> None:
    """Trains in `workdir` until `config.steps`, going on from its latest checkpoint if it has one.

    On SIGTERM or Ctrl-C it saves, and raises SystemExit with 128 plus the signal's number.
    """
    settings, folder = Settings.from_dict(config.to_dict()), files.resolve(workdir)
    runtime.start()
    remedy = (
        "Set --config.remat=True, use more devices (with --config.shard_optimizer=True), or lower batch_size "
        f"(now {settings.batch_size}), data.image_size or the widths.\n"
        "There is no gradient accumulation: these losses and norms span the batch, so it would be another method."
    )
    with claim(folder), naming_memory_limits(remedy):
        run = Run.open(settings, folder)
        if run.first_step >= settings.steps:
            say(f"The run in {folder} has finished, at step {run.first_step:,}. To go on, raise --config.steps.")
            return
        step, stop_signal = _train(run)
    flag = shlex.quote(f"--workdir={workdir}")
    if step < settings.steps:
        say(f"Stopped, and saved step {step:,} in {folder}. Run the same command to resume.")
        raise SystemExit(128 + stop_signal)
    say(f"Finished {step:,} steps. The sample grid is {folder / 'samples' / f'{step:07d}.png'}")
    say(f"To draw more: {program()} sample {flag} --num=100 --out=grid.png")


def _train(run: Run) -> tuple[int, int]:
    """The step that it reached, and the signal that stopped it there, if any."""
    settings, first = run.settings, run.first_step
    scorer = Scorer(run)
    say(overview.summary(run.gan, run.mesh))
    state = run.starting_state()
    say("Compiling the step...")
    train_step = TrainStep(run.gan, run.mesh)
    compiled = train_step.compile()
    tally = Tally.empty(train_step.metric_shapes, run.resumed.meta["tally"] if run.resumed else None)
    tally, controls = meshes.place((tally, Controls.of(settings)), meshes.replicated(run.mesh))
    queued: collections.deque[Tally] = collections.deque()

    def score_if_due(step: int) -> None:
        if scorer.is_due(step):
            recorder.checkpoints.wait()
            with stops.at_once():
                scorer.score(step, recorder)

    step = first
    with (
        StopRequests() as stops,
        contextlib.closing(Recorder(run)) as recorder,
        contextlib.closing(device_batches(run)) as stream,
        progress(None, "Training", initial=first, total=settings.steps, unit="step") as bar,
    ):
        score_if_due(first)
        for step, batches in enumerate(stream, first + 1):
            state, tally = compiled(state, tally, batches, controls)
            queued.append(tally)
            if len(queued) > run.gan.backend.steps_ahead:
                jax.block_until_ready(queued.popleft())  # Later steps are queued, so the device never waits for this.
            stopping = stops.at(step)
            tally = recorder.after_step(step, state, tally, stopping)
            if recorder.logged_step == step:
                bar.set_postfix(
                    {name: f"{recorder.latest_row[name]:.3f}" for name in ("loss_d", "loss_g")}, refresh=False
                )
            bar.update()
            if stopping:
                break
            score_if_due(step)
    return step, stops.received


def device_batches(run: Run) -> Generator[Batches, None, None]:
    """The host runs ahead of the device, so each transfer, of uint8, overlaps an earlier step."""
    settings, sharding = run.settings, meshes.split(run.mesh, 1)
    processes = jax.process_index(), jax.process_count()
    stream = Stream(run.dataset, settings.seed, settings.batch_size, batches_per_step(run.gan), *processes)
    with contextlib.closing(stream.batches(run.first_step, settings.steps)) as batches:
        for images, labels in batches:
            yield jax.make_array_from_process_local_data(
                sharding, (images, labels if settings.conditional else 0 * labels)
            )
