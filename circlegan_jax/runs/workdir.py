"""A run's folder. This is the only file that knows what lies where in it."""

import contextlib
import dataclasses
import glob
import json
import pathlib
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath
from filelock import FileLock, Timeout

from circlegan_jax.data.tfds_opening import Job
from circlegan_jax.support import files
from circlegan_jax.support.config_files import split_argument
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

CONFIG, METRICS, CHECKPOINTS = "config.json", "metrics.jsonl", "checkpoints"


@dataclasses.dataclass(frozen=True)
class Workdir:
    """Reads and writes a run's small files. A missing one reads as empty, since the run may have only just begun."""

    path: epath.Path

    @classmethod
    def at(cls, path: files.PathLike) -> "Workdir":
        return cls(files.resolve(path))

    @classmethod
    def of_checkpoint(cls, path: epath.Path) -> "Workdir | None":
        """None for a checkpoint that has been moved out of its run."""
        return cls(path.parent.parent) if path.parent.name == CHECKPOINTS else None

    def __str__(self) -> str:
        return str(self.path)

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps a second run out. The system frees the lock when its holder dies. A bucket has no locks."""
        if glob.escape(str(self)) != str(self):
            raise UserError(f"Orbax cannot save under a path with [, * or ?, such as {self}. Choose another --workdir.")
        if (self.path / CONFIG).exists() and "discriminator" not in self.config():
            raise UserError(f"{self.path / CONFIG} belongs to something else. Choose another --workdir.")
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0 and not files.in_bucket(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.path / ".lock", blocking=False))
                except Timeout:
                    raise UserError(f"Another run is using {self}. Stop it, or choose another --workdir.") from None
            yield

    def job(self, count: int = 0, may_write: bool = True) -> Job:
        """This process, and where it shares converted data with the others. `count` plans for another job's size."""
        return Job(self.path / "converted", jax.process_index(), count or jax.process_count(), may_write)

    def describe(self, config: dict[str, Any], data: dict[str, Any]) -> None:
        files.write_json(self.path / "data.json", data)
        files.write_json(self.path / CONFIG, config)

    def config(self) -> dict[str, Any]:
        if not (self.path / CONFIG).exists():
            raise UserError(f"There is no run in {self}: it has no {CONFIG}. Give a run's workdir.")
        return files.read_json(self.path / CONFIG)

    def data(self) -> dict[str, Any]:
        return self._read("data.json")

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / CHECKPOINTS

    def checkpoint(self, step: int | str) -> epath.Path:
        return self.checkpoints / str(step)

    def kept_steps(self) -> list[int]:
        """On a disk, a save gets its plain number by a rename. A bucket has none, so there Orbax leaves a marker."""
        numbered = [path for path in files.children(self.checkpoints) if path.name.isdecimal()]
        whole = [path for path in numbered if not files.in_bucket(path) or (path / "commit_success.txt").exists()]
        return sorted(int(path.name) for path in whole)

    def best(self) -> dict[str, Any]:
        """The best step that training has scored, if its checkpoint is still there."""
        best = self._read("best.json")
        return best if best and best["step"] in self.kept_steps() else {}

    def write_best(self, best: dict[str, Any]) -> None:
        files.write_json(self.path / "best.json", best)

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows, without a last one that is still being written or was cut off."""
        path, rows = self.path / METRICS, []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def grid(self, step: int) -> epath.Path:
        return self.path / "samples" / f"{step:07d}.png"

    def grids(self) -> dict[int, epath.Path]:
        return {int(path.stem): path for path in self._files_in("samples", ".png") if path.stem.isdecimal()}

    def scores(self) -> list[dict[str, Any]]:
        """The latest step first."""
        return [files.read_json(path) for path in self._files_in("scores", ".json")[::-1]]

    def write_scores(self, record: dict[str, Any]) -> None:
        """Keeps a scoring for the report. Doing the same one again replaces it."""
        protocol, names = record["protocol"], ("weights", "images", "seed", "truncation", "reference_digest")
        kind = digest_of(sorted(record), *map(protocol.get, names))
        files.write_json(self.path / "scores" / f"{protocol['step']:07d}-{kind[:8]}.json", record)

    def histograms(self) -> dict[str, Any]:
        return self._read("histograms.json")

    def write_histograms(self, step: int, counts: dict[str, list[float]]) -> None:
        files.write_bytes(self.path / "histograms.json", json.dumps({"step": step, **counts}).encode())

    @property
    def report(self) -> epath.Path:
        return self.path / "report.html"

    def _read(self, name: str) -> dict[str, Any]:
        return files.read_json(self.path / name) if (self.path / name).exists() else {}

    def _files_in(self, folder: str, suffix: str) -> list[epath.Path]:
        """Not a glob, which would read brackets in the workdir's own name as a pattern."""
        return [path for path in files.children(self.path / folder) if path.suffix == suffix]


def default_workdir(config: str) -> str:
    """runs/NAME for a config's name or file, or for a run's own stored config, that run."""
    name, argument = split_argument(config)
    if pathlib.PurePath(name).name == CONFIG:
        return name.removesuffix(CONFIG) or "."
    return f"runs/{pathlib.PurePath(name).stem}" + (f"_{argument}" if argument else "")
