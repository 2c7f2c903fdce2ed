"""A run's folder. This is the only file that knows what lies where in it."""

import contextlib
import dataclasses
import glob
import itertools
import json
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath
from filelock import FileLock, Timeout
from PIL import Image

from circlegan_jax.data.formats.tfds_opening import Job
from circlegan_jax.data.grids import save_image
from circlegan_jax.support import files, outputs
from circlegan_jax.support.config_files import split_argument
from circlegan_jax.support.errors import Damaged, UserError, listing
from circlegan_jax.support.hashing import digest_of

CONFIG, METRICS, CHECKPOINTS, HEALTH = "config.json", "metrics.jsonl", "checkpoints", "health.json"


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
        if jax.process_index() == 0 and (foreign := self._foreign_files()):
            raise UserError(
                f"{self} is not a run, and holds other things ({listing(foreign, 3)}). Choose another --workdir."
            )
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0 and not files.in_bucket(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.path / ".lock", blocking=False))
                except Timeout:
                    raise UserError(f"Another run is using {self}. Stop it, or choose another --workdir.") from None
            yield

    def _foreign_files(self) -> list[str]:
        """Empty for a run, and for a folder that has only what a run makes before it describes itself."""
        if (self.path / CONFIG).exists():
            with contextlib.suppress(Damaged):
                config = self.config()
                return [] if isinstance(config, dict) and {"discriminator", "keep_older"} <= set(config) else [CONFIG]
        if any((self.checkpoint(step) / "meta" / "metadata").exists() for step in self.kept_steps()):
            return []
        present = [path for path in files.children(self.path) if not path.name.startswith(".")]
        ours = ["lost+found", "converted", *([] if files.children(self.checkpoints) else [CHECKPOINTS])]
        return [path.name for path in present if path.name not in ours]

    def take_lease(self) -> str:
        """For a bucket, which has no locks. The newest job takes the run, as it must after a preemption."""
        files.write_bytes(self.path / ".lease", (token := uuid.uuid4().hex).encode())
        return token

    def holds_lease(self, token: str) -> bool:
        return (self.path / ".lease").read_text() == token

    def set_aside_after(self, step: int) -> None:
        """Moves what belongs to later steps, which are about to be done again, into `earlier/`."""
        paths = [path for at, path in self.grids().items() if at > step]
        scores = self._files_in("scores", ".json")
        paths += [path for path in scores if re.fullmatch(r"\d{7,}-\w{8}", path.stem) and int(path.stem[:-9]) > step]
        if step == 0:
            named = [self.path / name for name in (METRICS, HEALTH, "best.json", "histograms.json", self.report.name)]
            paths += [path for path in named if path.exists() and path.stat().length]
            paths += [path for path in files.children(self.path) if paths and path.name.startswith("events.out.")]
            paths += [self.path / name for name in (CONFIG, "data.json") if paths and (self.path / name).exists()]
        taken = {path.name for path in files.children(self.path / "earlier")}
        folder = self.path / "earlier" / next(str(n) for n in itertools.count(1) if str(n) not in taken)
        for path in paths:
            files.write_bytes(folder / str(path).removeprefix(f"{self}/"), path.read_bytes())
            if path.name != CONFIG:  # It marks the folder as a run, until the new one takes its place.
                path.unlink()

    def job(self, count: int = 0, may_write: bool = True) -> Job:
        """This process, and where it shares converted data with the others. `count` plans for another job's size."""
        return Job(self.path / "converted", jax.process_index(), count or jax.process_count(), may_write)

    def describe(self, config: dict[str, Any], data: dict[str, Any]) -> None:
        files.write_json(self.path / CONFIG, config)
        files.write_json(self.path / "data.json", data)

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
        return next(iter(self.bests()), {})

    def bests(self) -> list[dict[str, Any]]:
        """The best under each protocol that training has scored by. The first is that of `best`."""
        first, kept = self._read("best.json"), self.kept_steps()
        return [best for best in ([first, *first.pop("others", [])] if first else []) if best["step"] in kept]

    def write_bests(self, bests: list[dict[str, Any]]) -> None:
        files.write_json(self.path / "best.json", bests[0] | {"others": bests[1:]})

    def checks(self) -> list[dict[str, Any]]:
        """What the check of the samples found at each save, oldest first."""
        return self._read(HEALTH).get("checks", [])

    def write_checks(self, checks: list[dict[str, Any]]) -> None:
        files.write_json(self.path / HEALTH, {"checks": checks})

    def last_sound_step(self) -> int | None:
        """The latest kept step whose samples had no fault."""
        sound = {check["step"] for check in self.checks() if not check["faults"]}
        return max(sound.intersection(self.kept_steps()), default=None)

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows, without a last one that is still being written or was cut off."""
        path, rows = self.path / METRICS, []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def grid(self, step: int) -> epath.Path:
        return self.path / "samples" / f"{step:07d}.png"

    @property
    def reals(self) -> epath.Path:
        """A grid of the training images."""
        return self.path / "reals.png"

    def write_reals(self, grid: Image.Image) -> None:
        if not self.reals.exists() or outputs.is_ours(self.reals, "picture"):
            save_image(grid, self.reals)

    def grids(self) -> dict[int, epath.Path]:
        return {
            int(path.stem): path for path in self._files_in("samples", ".png") if re.fullmatch(r"\d{7,}", path.stem)
        }

    def scores(self) -> list[dict[str, Any]]:
        """The latest step first."""
        return [files.read_json(path) for path in self._files_in("scores", ".json")[::-1]]

    def write_scores(self, record: dict[str, Any]) -> None:
        """Keeps a scoring for the report. Only one under the very same protocol replaces it."""
        protocol, results = record["protocol"], ("is_std", "kid_std", "class_fids", "gan_train_of_real_images")
        kind = digest_of(sorted(record), sorted(item for item in protocol.items() if item[0] not in results))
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
