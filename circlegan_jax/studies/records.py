"""A study's folder. Each result is written as soon as it exists, so that a study can be stopped, resumed and shared.

runs/ARM/terms.json    what the arm's runs are made under
runs/ARM/setup.json    its steps and its rates, once they are worked out
runs/ARM/seedN/        a run's workdir, with seedN.json beside it for its result
"""

import contextlib
import dataclasses
import json
import pathlib
from collections.abc import Callable
from typing import Any

from filelock import FileLock, Timeout
from flax import traverse_util

from circlegan_jax.runs.resuming import INCIDENTAL, among
from circlegan_jax.studies.plan import Arm, Plan
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing

Record = dict[str, Any]


def read(path: pathlib.Path) -> Record | None:
    return files.read_json(path) if path.exists() else None


def made_once(path: pathlib.Path, make: Callable[[], Record]) -> Record | None:
    """The record at `path`, made now if need be. None while another process is making it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with contextlib.suppress(Timeout), FileLock(path.with_name(f".{path.stem}.lock"), blocking=False):
            if not path.exists():
                files.write_json(path, make())
    return read(path)


@dataclasses.dataclass(frozen=True)
class Records:
    path: pathlib.Path

    @classmethod
    def at(cls, out: files.PathLike) -> "Records":
        if files.in_bucket(out):
            raise UserError("A study shares out its runs by locking files, which a bucket cannot do. Give a folder.")
        path = pathlib.Path(files.resolve(out))
        if not (path / ".study").exists():
            files.require_empty(files.resolve(path))
        return cls(path)

    def open(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / ".study").touch()

    def folder(self, arm: Arm) -> pathlib.Path:
        return self.path / "runs" / arm.folder

    def setup(self, arm: Arm) -> pathlib.Path:
        return self.folder(arm) / "setup.json"

    def workdir(self, arm: Arm, index: int) -> pathlib.Path:
        """That of the arm's run with this number, from 0."""
        return self.folder(arm) / f"seed{arm.config['seed'] + index}"

    def result(self, workdir: pathlib.Path) -> pathlib.Path:
        return workdir.with_name(f"{workdir.name}.json")

    @property
    def reals(self) -> pathlib.Path:
        return self.path / "runs" / "reals.json"

    def hold_to_terms(self, plan: Plan, digests: list[str]) -> None:
        """Refuses to add to results that were made under other terms. `digests` are those of each arm's data."""
        self.open()
        first = plan.arms[0]
        shared = {"search_rates": plan.search_rates, "reference": plan.reference}
        shared["equal_compute"] = plan.equal_compute and [first.title, first.config["steps"]]
        for arm, digest in zip(plan.arms, digests, strict=True):
            fields = traverse_util.flatten_dict(arm.config | shared | {"data's content": digest}, sep=".")
            now = json.loads(json.dumps({name: value for name, value in fields.items() if not among(name, INCIDENTAL)}))
            before = made_once(self.folder(arm) / "terms.json", now.copy) or now
            if changed := [name for name, value in now.items() if before.get(name, value) != value]:
                raise UserError(
                    f"{self.path} holds results of {arm.title} with another {listing(changed)}. Choose another --out."
                )
