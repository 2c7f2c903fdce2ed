"""Finds and reads Orbax checkpoints. Each `checkpoints/STEP` is enough by itself to sample from or to resume.

meta/metadata   JSON: the format version, the config, the data's identity and class names
arrays/         "state", the training state; "standing", the raw and averaged weights' variables for sampling
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import serialization

from circlegan_jax import files
from circlegan_jax.errors import UserError, first_line, listing
from circlegan_jax.sampling import Model

FORMAT_VERSION = 1
State = TypeVar("State")


def kept_steps(workdir: epath.Path) -> list[int]:
    """On a disk, a save gets its plain number by a rename. A bucket has none, so there Orbax leaves a marker."""
    numbered = [path for path in files.children(workdir / "checkpoints") if path.name.isdecimal()]
    return sorted(
        int(path.name) for path in numbered if not files.in_bucket(path) or (path / "commit_success.txt").exists()
    )


def read_best(workdir: epath.Path) -> dict[str, Any] | None:
    """The best step that training has scored, if its checkpoint is still there."""
    best = files.read_json(path) if (path := workdir / "best.json").exists() else None
    return best if best and best["step"] in kept_steps(workdir) else None


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path

    @classmethod
    def find(cls, path: files.PathLike, step: int | str | None = None) -> "Checkpoint":
        """In a workdir: the latest, the "best", or that of a given step. A checkpoint's own folder is that one."""
        folder = files.resolve(path)
        if (folder / "meta").is_dir() and (step is None or str(step) == str(cls(folder).step)):
            return cls(folder)
        if not (steps := kept_steps(folder)):
            others = kept_steps(folder.parent.parent) if folder.parent.name == "checkpoints" else []
            remedy = f"The run keeps steps {listing(others)}." if others else "Give a run's workdir, or an export."
            raise UserError(f"There is no checkpoint in {folder}. {remedy}")
        if step == "best":
            if not (best := read_best(folder)):
                raise UserError(f"{folder} has no best step, since it was not scored in training (evaluation.every).")
            step = best["step"]
        if step is not None and str(step) not in map(str, steps):
            raise UserError(f"{folder} has no checkpoint of step {step}. It keeps steps {listing(steps)}.")
        return cls(folder / "checkpoints" / str(step or steps[-1]))

    @functools.cached_property
    def meta(self) -> dict[str, Any]:
        with self._reading():
            meta = files.read_json(self.path / "meta" / "metadata")
        files.check_version(meta, FORMAT_VERSION, self.path)
        return meta

    @property
    def step(self) -> int:
        return self.meta["step"]

    def state(self, abstract: State) -> State:
        """The training state, on the devices that `abstract` names."""
        target = {"state": serialization.to_state_dict(abstract)}
        restored = self._restore(target, ocp.checkpoint_utils.construct_restore_args(target))
        return serialization.from_state_dict(abstract, restored["state"])

    def model(self, weights: str) -> Model:
        config, class_names = self.meta["config"], self.meta["data"]["class_names"]
        params = ("state", "average") if weights == "averaged" else ("state", "generator", "params")
        variables = {"params": self.arrays(*params), **self.arrays("standing", weights)}
        return Model(config, variables, class_names, self.step, weights)

    def discriminator(self) -> dict[str, Any]:
        return {name: self.arrays("state", "discriminator", name) for name in ("params", "spectral")}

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
