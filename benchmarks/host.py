"""Times the host's part of an iteration: the real loop, state and data of `cifar10`, around a step that does nothing.

python -m benchmarks.host
"""

import contextlib
import pathlib
import statistics
import sys
import tempfile
from typing import Any
from unittest import mock

import numpy as np

from circlegan_jax import load_config, train, tune_process
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.training import feeding, step
from circlegan_jax.training.state import State

STEPS = 5000


def do_nothing(gan: Any, state: State, for_d: Any, *_: Any) -> tuple[State, Any]:
    loss = for_d.real[0, 0, 0, 0, 0]  # so that the batch is not dropped as unused
    return state.replace(step=state.step + 1), {"loss_d": loss, "loss_g": loss}  # type: ignore[attr-defined]


def milliseconds(folder: pathlib.Path, per_dispatch: int, resident: bool) -> float:
    """The median over the log's rows, each of 100 iterations."""
    fields = {"data.source": str(folder / "data.npz"), "steps": STEPS, "steps_per_dispatch": per_dispatch}
    workdir = folder / f"{per_dispatch}_{resident}"
    with (
        mock.patch.object(step, "update", do_nothing),
        mock.patch.object(feeding, "resident_limit", lambda: 1e9 * resident),
        contextlib.redirect_stdout(sys.stderr),
    ):
        train(load_config("cifar10", fields), workdir)
    return 1e3 * statistics.median(row["seconds_per_step"] for row in Workdir.at(workdir).metrics())


def main(folder: pathlib.Path) -> None:
    tune_process()
    images = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    np.savez(folder / "data.npz", images=images, labels=np.arange(len(images)) % 10)
    for per_dispatch, resident in ((10, True), (10, False), (1, False)):
        data = "resident data" if resident else "batches sent"
        print(
            f"{per_dispatch} to a dispatch, {data}: {milliseconds(folder, per_dispatch, resident):.2f} ms", flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(pathlib.Path(scratch))
