"""All that happens between steps: logging, sample grids, checks of the samples, and saving."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from circlegan_jax.data.grids import grid_of
from circlegan_jax.models.design import STANDING_BATCHES, Design, standing_variables
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs import resuming
from circlegan_jax.runs.logs import Logs
from circlegan_jax.runs.saving import CheckpointWriter
from circlegan_jax.support import files
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import Diverged, UserError, listing
from circlegan_jax.training.callbacks import Callback, Progress
from circlegan_jax.training.run import Run
from circlegan_jax.training.state import State
from circlegan_jax.training.tally import Tally
from circlegan_jax.training.watch import Watch


@jax.jit
def _finite_leaves(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in tree])


class Recorder:
    def __init__(self, run: Run, unpack: Callable[[State], State], report: Callback) -> None:
        self.unpack, self.report = unpack, report
        self.run, self.settings, self.config = run, run.settings, run.settings.to_dict()
        self.latest_row: dict[str, float] = {}
        self.watch = Watch(run)
        self.resources = contextlib.ExitStack()
        self.checkpoints = CheckpointWriter(run.workdir, self.settings.keep_last, self.settings.keep_older)
        self.resources.callback(self.checkpoints.close)
        self.logs, self.lease = None, ""
        if jax.process_index() == 0:
            self.lease = run.workdir.take_lease() if files.in_bucket(run.workdir.path) else ""
            run.workdir.set_aside_after(run.first_step if run.resumed else 0)
            run.workdir.describe(self.config, resuming.identity(run.dataset))
            run.workdir.write_reals(grid_of(run.dataset))
            self.logs = self.resources.enter_context(contextlib.closing(Logs(run.workdir, run.first_step)))
        self.logged_step, self.logged_at, self.saved_at = run.first_step, time.monotonic(), time.monotonic()

    def close(self) -> None:
        self.resources.close()

    def follow(self, run: Run) -> None:
        """The same run, with another length."""
        self.run, self.settings, self.config = run, run.settings, run.settings.to_dict()
        if self.logs:
            run.workdir.describe(self.config, resuming.identity(run.dataset))

    def after_step(self, step: int, state: State, tally: Tally, must_save: bool) -> Tally:
        """Does what is due, and returns the tally to go on with. On most steps it touches no device."""
        settings = self.settings

        scoring = settings.is_due(settings.evaluation.every, step)
        drawing = settings.is_due(settings.sample_every, step)
        checking = settings.is_due(settings.checkpoint_every, step) or scoring
        logging = settings.is_due(settings.log_every, step) or checking
        checking = checking or (logging and self._save_is_overdue())
        saving = checking or must_save  # A stop may have only seconds to save in, and spends none on checking.
        if not (logging or drawing or saving):
            return tally

        sums: Tally = jax.device_get(tally)
        self.checkpoints.check()
        if failure := sums.first_failure():
            raise self._diverged(*failure)
        standing = {}
        if drawing or saving:
            state = self.unpack(state)
            standing = self._standing(step, state)
        if standing and self.logs:
            counts = {name: values.tolist() for name, values in sums.histograms.items()}
            self.run.workdir.write_histograms(step, counts)
        health = self._check(step, state, standing) if checking else {}
        if logging:
            self._log(step, sums, health)
            sums = sums.cleared()
            tally = meshes.place(sums, meshes.replicated(self.run.mesh))
        grid, model = None, None
        if drawing and self.logs:
            model = self._model(step, state, standing, "averaged")
            self.logs.write_grid(step, grid := model.grid())
        if saving:
            self._save(step, state, standing, sums)
        if self.logs and (logging or drawing):
            self.report(Progress(step, dict(self.latest_row) if logging else {}, grid, model))
        return tally

    def _model(self, step: int, state: State, standing: dict[str, Any], weights: str) -> Model:
        """On the host, since the next step reuses the state's memory."""
        params = state.average if weights == "averaged" else state.generator.params
        variables = jax.tree.map(np.array, {"params": params, **standing[weights]})
        return Model(self.config, variables, self.run.class_names, step, weights)

    def _check(self, step: int, state: State, standing: dict[str, Any]) -> dict[str, float]:
        """The raw weights are checked too: they go bad before their average does, and a branch goes on from them."""
        check: dict[str, Any] = {"faults": []}
        self.checkpoints.wait()  # The last sound step may be the one that is still being saved.
        if self.logs:
            check = self.watch.check(step, [self._model(step, state, standing, weights) for weights in standing])
            if step < self.settings.steps and (news := self.watch.news()):  # The last message has the last check's.
                say(news)
        if meshes.agreed(not check["faults"]):
            self.checkpoints.sound_step = step
        return {name: check[name] for name in ("outliers", "repeats") if name in check}

    def _log(self, step: int, sums: Tally, health: dict[str, float]) -> None:
        now = time.monotonic()
        row = sums.means() | health | {"seconds_per_step": (now - self.logged_at) / (step - self.logged_step)}
        self.logged_step, self.logged_at, self.latest_row = step, now, row
        if self.logs:
            self.logs.write_row(step, row)

    def _save(self, step: int, state: State, standing: dict[str, Any], sums: Tally) -> None:
        if self.lease and not self.run.workdir.holds_lease(self.lease):
            raise UserError(f"Another job has begun to use {self.run.workdir}, so this one stops without saving.")
        if self.logs:
            self.logs.sync()
        data = resuming.identity(self.run.dataset)
        meta = {"step": step, "config": self.config, "data": data, "tally": sums.to_json()}
        self.checkpoints.save(state.to_tree(), standing, meta)
        self.saved_at = time.monotonic()

    def _save_is_overdue(self) -> bool:
        overdue = 0 < 60 * self.settings.checkpoint_minutes < time.monotonic() - self.saved_at
        return bool(meshes.agreed(overdue))

    def _standing(self, step: int, state: State) -> dict[str, Any]:
        """The variables for sampling. It refuses a state that is not finite, which must never be saved."""
        design = Design.of(self.config)
        batch = self.settings.batch_size * self.settings.generator.batch_multiple
        labels = None
        if self.settings.fake_labels == "real" and self.settings.data.num_classes:  # G's norms saw the data's shares.
            in_order = np.sort(self.run.dataset.labels)
            spread = np.linspace(0, len(in_order) - 1, STANDING_BATCHES * batch).round().astype(int)
            labels = np.random.RandomState(0).permutation(in_order[spread])
        standing = {
            name: standing_variables(design, self.run.mesh, batch, params, state.generator.buffers, labels)
            for name, params in (("raw", state.generator.params), ("averaged", state.average))
        }
        leaves = traverse_util.flatten_dict(state.to_tree() | {"standing": standing}, sep="/")
        finite = np.asarray(_finite_leaves(list(leaves.values())))
        if not finite.all():
            raise self._diverged(step, [name for name, is_finite in zip(leaves, finite, strict=True) if not is_finite])
        return standing

    def _diverged(self, step: int, names: list[str]) -> Diverged:
        self.close()
        steps = self.run.workdir.kept_steps()
        remedy = "Start again with lower learning rates."
        if steps:
            remedy = (
                f"The checkpoints of steps {listing(steps)} are finite. To go on from one, use a new --workdir, lower "
                f"learning rates, and --config.branch_from={self.run.workdir.checkpoint(steps[-1])}"
            )
        return Diverged(f"Training stopped: at step {step}, {listing(names, 4)} turned non-finite.\n{remedy}")
