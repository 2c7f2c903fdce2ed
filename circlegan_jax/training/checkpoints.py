"""Orbax checkpoints. Each `checkpoints/STEP` is enough by itself to sample from or to resume.

meta/metadata   JSON: the format version, the config, the data's identity and class names
arrays/         "state", the training state; "standing", the raw and averaged weights' variables for sampling
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import serialization

from circlegan_jax import files
from circlegan_jax.errors import UserError, listing
from circlegan_jax.sampling import Model
from circlegan_jax.training.state import State

FORMAT_VERSION = 1


def kept_steps(workdir: epath.Path) -> list[int]:
    """On a disk, a save gets its plain number by a rename. A bucket has none, so there Orbax leaves a marker."""
    folder = workdir / "checkpoints"
    numbered = [path for path in folder.iterdir() if path.name.isdecimal()] if folder.is_dir() else []
    return sorted(
        int(path.name) for path in numbered if not files.in_bucket(path) or (path / "commit_success.txt").exists()
    )


def read_best(workdir: epath.Path) -> dict[str, Any] | None:
    """The best step that training has scored, if its checkpoint is still there."""
    best = files.read_json(path) if (path := workdir / "best.json").exists() else None
    return best if best and best["step"] in kept_steps(workdir) else None


def steps_to_keep(steps: Sequence[int], last: int, older: int) -> set[int]:
    """The `last` newest, and up to `older` more that are spread over the whole run."""
    steps = sorted(steps)
    stride = 1
    while older and stride * older < steps[-1]:
        stride *= 2  # Doubling merges stretches in pairs, so the earliest of each is still there.
    earliest = {(step - 1) // stride: step for step in reversed(steps)} if older else {}
    return {*steps[-last:], *earliest.values()}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path

    @classmethod
    def find(cls, path: files.PathLike, step: int | str | None = None) -> "Checkpoint":
        """In a workdir: the latest, the "best", or that of a given step. A checkpoint's own folder is that one."""
        folder = files.resolve(path)
        if step is None and (folder / "meta").is_dir():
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
                f"The checkpoint {self.path} will not load: {_first_line(error)}\nNothing was changed. "
                "Restore it from a copy, or move it out of the folder to fall back on the one before."
            ) from error


class CheckpointWriter:
    """Saves in the background. An old checkpoint goes only after the new one is whole."""

    def __init__(self, workdir: epath.Path, keep_last: int, keep_older: int) -> None:
        self.workdir, self.keep_last, self.keep_older = workdir, keep_last, keep_older
        self.best_step = (read_best(workdir) or {}).get("step")
        options = ocp.CheckpointManagerOptions(preservation_policy=self, cleanup_tmp_directories=True)  # type: ignore[arg-type]
        self.manager = ocp.CheckpointManager(workdir / "checkpoints", options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax's preservation policy."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = steps_to_keep(steps, self.keep_last, self.keep_older) if steps else set()
        return [step in kept or step == self.best_step for step in steps]

    def save(self, state: State, standing: dict[str, Any], meta: dict[str, Any]) -> None:
        arrays = {"state": serialization.to_state_dict(state), "standing": standing}
        meta = {"format_version": FORMAT_VERSION, **meta}
        with self._reporting():
            args = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), meta=ocp.args.JsonSave(meta))
            self.manager.save(meta["step"], args=args, force=True)

    def wait(self) -> None:
        with self._reporting():
            self.manager.wait_until_finished()

    def check(self) -> None:
        with self._reporting():
            self.manager.check_for_errors()

    def close(self) -> None:
        self.wait()
        self.manager.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            steps = kept_steps(self.workdir)
            safe = f"The checkpoint of step {steps[-1]} is intact." if steps else "There is no earlier one."
            raise UserError(
                f"A checkpoint could not be saved in {self.workdir}: {_first_line(error)}\n"
                f"{safe} Check the disk's free space and permissions, then run the same command."
            ) from error


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}"
