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
from etils import epath
from PIL import Image
from tensorboardX import SummaryWriter

from circlegan_jax import files
from circlegan_jax.data.dataset import digest_of
from circlegan_jax.figures.grids import save_image

UPLOAD_SECONDS = 10  # A bucket takes about one write a second to an object.


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    """The rows of metrics.jsonl, without a last one that is still being written or was cut off."""
    path, rows = workdir / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def _files_in(folder: epath.Path, suffix: str) -> list[epath.Path]:
    """Not a glob, which would read brackets in the workdir's own name as a pattern."""
    return [path for path in files.children(folder) if path.suffix == suffix]


def sample_grids(workdir: epath.Path) -> dict[int, epath.Path]:
    return {int(path.stem): path for path in _files_in(workdir / "samples", ".png") if path.stem.isdecimal()}


def write_scores(workdir: epath.Path, record: dict[str, Any]) -> None:
    """Keeps a scoring for the report. Doing the same one again replaces it."""
    protocol = record["protocol"]
    kind = digest_of(
        sorted(record), *map(protocol.get, ("weights", "images", "seed", "truncation", "reference_digest"))
    )
    files.write_json(workdir / "scores" / f"{protocol['step']:07d}-{kind[:8]}.json", record)


def read_scores(workdir: epath.Path) -> list[dict[str, Any]]:
    """The latest step first."""
    return [files.read_json(path) for path in _files_in(workdir / "scores", ".json")[::-1]]


class Logs:
    """Opens at `step`, dropping what an earlier process logged after the checkpoint that it left."""

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self.workdir = workdir
        self.resources = contextlib.ExitStack()
        # A bucket has no append, so the logs grow in a local folder and are uploaded whole.
        self.uploads, self.uploaded_at = files.in_bucket(workdir), 0.0
        self.folder = pathlib.Path(
            self.resources.enter_context(tempfile.TemporaryDirectory()) if self.uploads else workdir
        )
        self._rewrite(row for row in read_metrics(workdir) if row["step"] <= step)
        for later in (path for at, path in sample_grids(workdir).items() if at > step):
            later.unlink()
        events = SummaryWriter(str(self.folder), purge_step=step + 1, flush_secs=10, filename_suffix=f".{os.getpid()}")
        self.events = self.resources.enter_context(events)

    def write_row(self, step: int, values: dict[str, float]) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self.events.add_scalar(name, value, step)
        if time.monotonic() - self.uploaded_at > UPLOAD_SECONDS:
            self._upload("metrics.jsonl")

    def add_to_row(self, step: int, values: dict[str, float]) -> None:
        self._rewrite(row | values if row["step"] == step else row for row in read_metrics(epath.Path(self.folder)))
        for name, value in values.items():
            self.events.add_scalar(name, value, step)
        self.sync()

    def write_grid(self, step: int, grid: Image.Image) -> None:
        save_image(grid, self.workdir / "samples" / f"{step:07d}.png")
        self.events.add_image("samples", np.asarray(grid), step, dataformats="HWC")

    def sync(self) -> None:
        """Makes the rows so far durable. A checkpoint must never be ahead of them."""
        with (self.folder / "metrics.jsonl").open("a") as file:
            os.fsync(file.fileno())
        self.events.flush()
        self._upload("*")

    def close(self) -> None:
        with self.resources:
            self.events.close()
            self._upload("*")

    def _rewrite(self, rows: Iterable[dict[str, Any]]) -> None:
        files.write_bytes(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _upload(self, pattern: str) -> None:
        for path in self.folder.glob(pattern) if self.uploads else []:
            files.write_bytes(self.workdir / path.name, path.read_bytes())
        self.uploaded_at = time.monotonic()
