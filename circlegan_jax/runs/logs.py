"""What a run writes for people: metrics.jsonl, TensorBoard events and sample grids."""

import contextlib
import json
import os
import pathlib
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image
from tensorboardX import SummaryWriter

from circlegan_jax.data.grids import save_image
from circlegan_jax.runs.workdir import METRICS, Workdir
from circlegan_jax.support import files

UPLOAD_SECONDS = 10  # A bucket takes about one write a second to an object.


class Logs:
    """Opens at `step`, dropping what an earlier process logged after the checkpoint that it left."""

    def __init__(self, workdir: Workdir, step: int) -> None:
        self.workdir = workdir
        self.resources = contextlib.ExitStack()
        # A bucket has no append, so the logs grow in a local folder and are uploaded whole.
        self.uploads, self.uploaded_at = files.in_bucket(workdir.path), 0.0
        self.folder = pathlib.Path(
            self.resources.enter_context(tempfile.TemporaryDirectory()) if self.uploads else workdir.path
        )
        self._rewrite(row for row in workdir.metrics() if row["step"] <= step)
        events = SummaryWriter(str(self.folder), purge_step=step + 1, flush_secs=10, filename_suffix=f".{os.getpid()}")
        self.events = self.resources.enter_context(events)

    def write_row(self, step: int, values: dict[str, float]) -> None:
        with (self.folder / METRICS).open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self.events.add_scalar(name, value, step)
        if time.monotonic() - self.uploaded_at > UPLOAD_SECONDS:
            self._upload(METRICS)

    def add_to_row(self, step: int, values: dict[str, float]) -> None:
        self._rewrite(row | values if row["step"] == step else row for row in Workdir.at(self.folder).metrics())
        for name, value in values.items():
            self.events.add_scalar(name, value, step)
        self.sync()

    def write_grid(self, step: int, grid: Image.Image) -> None:
        save_image(grid, self.workdir.grid(step))
        self.events.add_image("samples", np.asarray(grid), step, dataformats="HWC")

    def sync(self) -> None:
        """Makes the rows so far durable. A checkpoint must never be ahead of them."""
        with (self.folder / METRICS).open("a") as file:
            os.fsync(file.fileno())
        self.events.flush()
        self._upload("*")

    def close(self) -> None:
        with self.resources:
            self.events.close()
            self._upload("*")

    def _rewrite(self, rows: Iterable[dict[str, Any]]) -> None:
        files.write_bytes(self.folder / METRICS, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _upload(self, pattern: str) -> None:
        for path in self.folder.glob(pattern) if self.uploads else []:
            files.write_bytes(self.workdir.path / path.name, path.read_bytes())
        self.uploaded_at = time.monotonic()
