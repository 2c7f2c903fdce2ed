"""Finds and reads Orbax checkpoints. Each `checkpoints/STEP` is enough by itself to sample from or to resume.

meta/metadata   JSON: the format version, the config, the data's identity and class names
arrays/         "state", the training state; "standing", the raw and averaged weights' variables for sampling
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.migrations import migrated
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, first_line, listing


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path

    @classmethod
    def find(cls, path: files.PathLike, step: int | str | None = None) -> "Checkpoint":
        """In a workdir: the latest, the "best", or that of a given step. A checkpoint's own folder is that one."""
        workdir = Workdir.at(path)
        if (workdir.path / "meta").is_dir() and step is None:
            return cls(workdir.path)
        if not (steps := workdir.kept_steps()):
            others = run.kept_steps() if (run := Workdir.of_checkpoint(workdir.path)) else []
            remedy = f"The run keeps steps {listing(others)}." if others else "Give a run's workdir, or an export."
            raise UserError(f"There is no checkpoint in {workdir}. {remedy}")
        if step == "best":
            if not (best := workdir.best()):
                raise UserError(f"{workdir} has no best step, since it was not scored in training (evaluation.every).")
            step = best["step"]
        if step is not None and str(step) not in map(str, steps):
            raise UserError(f"{workdir} has no checkpoint of step {step}. It keeps steps {listing(steps)}.")
        return cls(workdir.checkpoint(step or steps[-1]))

    @functools.cached_property
    def meta(self) -> dict[str, Any]:
        with self._reading():
            meta = files.read_json(self.path / "meta" / "metadata")
        return migrated(meta, self.path)

    @property
    def step(self) -> int:
        return self.meta["step"]

    def state(self, abstract: dict[str, Any]) -> dict[str, Any]:
        """The training state, in the shapes and on the devices that `abstract` names."""
        target = {"state": abstract}
        return self._restore(target, ocp.checkpoint_utils.construct_restore_args(target))["state"]

    def model(self, weights: str) -> Model:
        config, class_names = self.meta["config"], self.meta["data"]["class_names"]
        params = ("state", "average") if weights == "averaged" else ("state", "generator", "params")
        variables = {"params": self.arrays(*params), **self.arrays("standing", weights)}
        return Model(
            config, variables, class_names, self.step, weights, str(Workdir.of_checkpoint(self.path) or self.path)
        )

    def discriminator(self) -> dict[str, Any]:
        """D's variables, without its optimiser."""
        with self._reading():
            collections = set(self._shapes["state"]["discriminator"]) - {"adam"}
        return {name: self.arrays("state", "discriminator", name) for name in sorted(collections)}

    def arrays(self, *keys: str) -> dict[str, Any]:
        """One subtree, on the host, without reading the rest."""
        with self._reading():
            target = functools.reduce(lambda tree, key: tree[key], keys, self._shapes)
        if not jax.tree.leaves(target):
            return {}
        for key in reversed(keys):
            target = {key: target}
        restored = self._restore(target, jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), target))
        return functools.reduce(lambda tree, key: tree[key], keys, restored)

    @functools.cached_property
    def _shapes(self) -> dict[str, Any]:
        return ocp.PyTreeCheckpointHandler().metadata(self.path / "arrays").tree

    def _restore(self, target: Any, restore_args: Any) -> Any:
        with self._reading():
            args = ocp.args.PyTreeRestore(target, restore_args, partial_restore=True)
            return ocp.PyTreeCheckpointHandler().restore(self.path / "arrays", args=args)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UserError(
                f"The checkpoint {self.path} will not load: {first_line(error)}\nNothing was changed. "
                "Restore it from a copy, or move it out of the folder to fall back on the one before."
            ) from error
