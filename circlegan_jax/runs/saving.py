"""Writes checkpoints, and chooses which to keep."""

import contextlib
import errno
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp

from circlegan_jax.runs.checkpoints import checksums_of
from circlegan_jax.runs.migrations import FORMAT_VERSION
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files
from circlegan_jax.support.errors import Passing, first_line
from circlegan_jax.support.hashing import checksum_of_json


def steps_to_keep(steps: Sequence[int], last: int, older: int) -> set[int]:
    """The `last` newest, and up to `older` more that are spread over the whole run."""
    steps = sorted(steps)
    stride = 1
    while older and stride * older < steps[-1]:
        stride *= 2  # Doubling merges stretches in pairs, so the earliest of each is still there.
    earliest = {(step - 1) // stride: step for step in reversed(steps)} if older else {}
    return {*steps[-last:], *earliest.values()}


class CheckpointWriter:
    """Saves in the background. An old checkpoint goes only after the new one is whole."""

    def __init__(self, workdir: Workdir, keep_last: int, keep_older: int) -> None:
        self.workdir, self.keep_last, self.keep_older = workdir, keep_last, keep_older
        self.best_steps = {best["step"] for best in workdir.bests()}
        self.sound_step = workdir.last_sound_step()
        options = ocp.CheckpointManagerOptions(preservation_policy=self, cleanup_tmp_directories=True)  # type: ignore[arg-type]
        self.manager = ocp.CheckpointManager(workdir.checkpoints, options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax's preservation policy."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = steps_to_keep(steps, self.keep_last, self.keep_older) if steps else set()
        return [step in kept or step in self.best_steps or step == self.sound_step for step in steps]

    def save(self, state: dict[str, Any], standing: dict[str, Any], meta: dict[str, Any]) -> None:
        arrays = {"state": state, "standing": standing}
        meta = {"format_version": FORMAT_VERSION, **meta, "checksums": checksums_of(arrays)}
        meta["checksum"] = checksum_of_json(meta)
        with self._reporting():
            if (size := sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))) > files.room(self.workdir.path):
                raise OSError(errno.ENOSPC, f"No space left for its {size / 1e6:,.1f} MB")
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
            steps = self.workdir.kept_steps()
            safe = f"The checkpoint of step {steps[-1]} is intact." if steps else "There is no earlier one."
            raise Passing(
                f"A checkpoint could not be saved in {self.workdir}: {first_line(error)}\n"
                f"{safe} Check the disk's free space and permissions, then run the same command."
            ) from error
