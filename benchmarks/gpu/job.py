"""What every piece of the GPU list is told, and where it leaves its results."""

import dataclasses
import pathlib
import subprocess
import sys
from typing import Any

from circlegan_jax.runs.workdir import Workdir

Record = dict[str, Any]
TINY = {"batch_size": 4, "generator.widths": "16,16,16,16", "discriminator.widths": "16,16,16,16"}


@dataclasses.dataclass(frozen=True)
class Job:
    source: str
    out: pathlib.Path  # small files only
    workdirs: pathlib.Path
    photos: str
    resnet: str
    torch_python: str
    paper_steps: int
    classifier_steps: int
    rehearse: bool

    @property
    def steps(self) -> int:
        return self.scaled(self.paper_steps)

    @property
    def paper_run(self) -> Workdir:
        return Workdir.at(self.workdirs / "paper")

    def scaled(self, steps: int) -> int:
        """A rehearsal takes one step for 1,250."""
        return max(steps // 1250, 1) if self.rehearse else steps

    def fields(self) -> dict[str, Any]:
        """What is set in `cifar10`. Every checkpoint is kept, for other pieces to branch from."""
        fields = {"data.source": self.source, "steps": self.steps, "keep_last": 100}
        intervals = dict.fromkeys(("checkpoint_every", "sample_every"), self.scaled(5_000))
        return fields | (TINY | intervals if self.rehearse else {})

    def record(self, piece: str) -> pathlib.Path:
        return self.out / f"{piece}.json"


def python(*arguments: str, **options: Any) -> None:
    print("python", *arguments, flush=True)
    subprocess.run([sys.executable, *arguments], check=True, **options)
