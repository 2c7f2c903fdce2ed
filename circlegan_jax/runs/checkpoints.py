"""Finds and reads Orbax checkpoints. Each `checkpoints/STEP` is enough by itself to sample from or to resume.

meta/metadata   JSON: the format version, the config, the data's identity and class names, and checksums
arrays/         "state", the training state; "standing", the raw and averaged weights' variables for sampling
"""

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util
from jax.experimental import multihost_utils

from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.migrations import migrated
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files
from circlegan_jax.support.errors import Damaged, UserError, first_line, listing
from circlegan_jax.support.hashing import checksum_of, checksum_of_json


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
            checked = meta.get("format_version") == 2 or "checksum" in meta
            if checked and meta.pop("checksum") != checksum_of_json(meta):
                raise Damaged("its description has changed since it was saved")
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
        path = str(Workdir.of_checkpoint(self.path) or self.path)
        return Model(config, variables, class_names, self.step, weights, path, self.discriminator)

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
        expected = self.meta["checksums"]
        with self._reading():
            args = ocp.args.PyTreeRestore(target, restore_args, partial_restore=True)
            restored = ocp.PyTreeCheckpointHandler().restore(self.path / "arrays", args=args)
            found = checksums_of(restored) if expected else {}
            if changed := [name for name, checksum in found.items() if expected.get(name) != checksum]:
                raise Damaged(f"{changed[0]} has changed since it was saved")
            return restored

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            if "RESOURCE_EXHAUSTED" in str(error):  # The device is at fault, not the files.
                raise
            raise UserError(
                f"The checkpoint {self.path} will not load: {first_line(error)}\n"
                f"Nothing was changed. Restore it from a copy{self._way_back()}"
            ) from error

    def _way_back(self) -> str:
        steps = run.kept_steps() if (run := Workdir.of_checkpoint(self.path)) else []
        if len(steps) < 2 or str(steps[-1]) != self.path.name:
            return "."
        move = ["gcloud", "storage", "mv"] if files.in_bucket(self.path) else ["mv"]
        command = shlex.join([*move, str(self.path), f"{self.path}.damaged"])
        return f", or to go on from step {steps[-2]}, run this and then your command again:\n  {command}"


def checksums_of(tree: dict[str, Any]) -> dict[str, int]:
    """Of each array, by its path. Every process must call it, since an array may lie on several."""

    def on_host(array: Any) -> np.ndarray:
        spread = isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated)
        return multihost_utils.process_allgather(array, tiled=True) if spread else np.asarray(array)

    arrays = sorted(traverse_util.flatten_dict(tree, sep="/").items())
    return {name: checksum_of(on_host(array)) for name, array in arrays if array is not None}
