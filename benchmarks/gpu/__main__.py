"""Everything that needs a GPU, as a queue that needs no network and no attention.

    python -m benchmarks.gpu --source=CIFAR10 --out=results [--minutes=28] [PIECE ...]

Each piece leaves NAME.json in --out, and is skipped once that is there. With --minutes, the paper's run and its scores
come first, and other pieces get only the time that those can spare. --rehearse runs them all at a tiny size, anywhere.
"""

import argparse
import dataclasses
import math
import os
import pathlib
import signal
import subprocess
import sys
import time

import circlegan_jax
from benchmarks.gpu.job import Job
from benchmarks.gpu.pieces import Piece, pieces_of
from circlegan_jax.support import files

SAVES_SHARE = 1.04  # how much longer a run takes than its steps alone


@dataclasses.dataclass
class Queue:
    """Each piece runs in a process of its own, so that one that fails takes no other with it."""

    job: Job
    waiting: list[Piece]
    deadline: float
    running: dict[str, tuple[Piece, subprocess.Popen[bytes]]] = dataclasses.field(default_factory=dict)  # by lane
    failed: list[str] = dataclasses.field(default_factory=list)
    stopped: set[str] = dataclasses.field(default_factory=set)

    def run(self) -> None:
        try:
            while True:
                self._reap()
                spare = self.spare_seconds()
                for lane, (piece, _) in self.running.items():
                    if time.monotonic() > self.deadline or (lane == "beside" and spare < 0):
                        self._stop(piece)
                for piece in list(self.waiting):
                    if self.may_start(piece, spare):
                        self._start(piece)
                if not self.running:
                    return
                time.sleep(1)
        finally:
            for piece, _ in self.running.values():
                self._stop(piece)

    def spare_seconds(self) -> float:
        """What is left before the deadline, once the main pieces have had their time."""
        unfinished = [*self.waiting, *(piece for piece, _ in self.running.values())]
        needs = {piece.name: piece.seconds for piece in unfinished if piece.lane == "main"}
        if "paper" in needs and len(rows := self.job.paper_run.metrics()) > 4:
            unshared = sorted(row["seconds_per_step"] for row in rows)[3]
            needs["paper"] = (self.job.steps - rows[-1]["step"]) * unshared * SAVES_SHARE
        return self.deadline - time.monotonic() - sum(needs.values())

    def may_start(self, piece: Piece, spare: float) -> bool:
        if piece.lane in self.running or "alone" in self.running or time.monotonic() > self.deadline:
            return False
        if piece.lane == "alone" and self.running:
            return False
        # XLA picks its kernels by timing them, so nothing may disturb the long run until it is under way.
        if piece.lane == "beside" and "main" in self.running and len(self.job.paper_run.metrics()) < 10:
            return False
        return (piece.lane == "main" or piece.seconds < spare) and bool(piece.is_ready())

    def _start(self, piece: Piece) -> None:
        _say(f"{piece.name} starts")
        self.waiting.remove(piece)
        command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], f"--only={piece.name}"]
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
        with (self.job.out / f"{piece.name}.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, process_group=0)
        self.running[piece.lane] = piece, process

    def _stop(self, piece: Piece) -> None:
        """A training saves on this signal, so the next queue goes on from there."""
        if piece.name not in self.stopped:
            self.stopped.add(piece.name)
            os.killpg(self.running[piece.lane][1].pid, signal.SIGTERM)

    def _reap(self) -> None:
        for lane, (piece, process) in list(self.running.items()):
            if process.poll() is None:
                continue
            del self.running[lane]
            if not process.returncode:
                _say(f"{piece.name} is recorded")
            elif piece.name in self.stopped:
                _say(f"{piece.name} was stopped, for lack of time")
            else:
                self.failed.append(piece.name)
                _say(f"{piece.name} failed: see {self.job.out / piece.name}.log")


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pieces", nargs="*", metavar="PIECE", help="default: all")
    parser.add_argument("--source", required=True, help="CIFAR-10 with a test split, as any source")
    parser.add_argument("--out", type=pathlib.Path, required=True)
    parser.add_argument("--workdirs", type=pathlib.Path, help="for the checkpoints, about 8 GB (default: runs/gpu)")
    parser.add_argument("--minutes", type=float, default=math.inf)
    parser.add_argument("--paper_steps", type=int, default=300_000, help="default: as published")
    parser.add_argument("--classifier_steps", type=int, default=64_000, help="default: as published")
    parser.add_argument("--photos", default="", help="for `folder` (default: --source)")
    parser.add_argument("--resnet", default="", help="with no network, a copy of timm/resnet18.a1_in1k")
    parser.add_argument("--torch_python", default=".venv-peers/bin/python")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.workdirs = args.workdirs or pathlib.Path("runs/gpu_rehearsal" if args.rehearse else "runs/gpu")
    job = Job(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Job)})
    pieces = {piece.name: piece for piece in pieces_of(job)}
    if unknown := set(args.pieces) - set(pieces):
        parser.error(f"the pieces are {', '.join(pieces)}, not {', '.join(unknown)}")
    if args.only:
        circlegan_jax.tune_process()
        return files.write_json(job.record(args.only), pieces[args.only].run(job))

    job.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    asked = [piece for name, piece in pieces.items() if name in (args.pieces or pieces)]
    queue = Queue(job, [piece for piece in asked if not job.record(piece.name).exists()], began + 60 * args.minutes)
    queue.run()
    _say(f"Not recorded: {', '.join(piece.name for piece in asked if not job.record(piece.name).exists()) or 'none'}")
    sys.exit(bool(queue.failed))


if __name__ == "__main__":
    main()
