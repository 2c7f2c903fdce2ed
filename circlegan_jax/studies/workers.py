"""Starts a process for each GPU, or for each share of the cores. This module is also what each of them runs."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading

from circlegan_jax.studies.plan import Plan
from circlegan_jax.studies.records import Records
from circlegan_jax.studies.running import Worker
from circlegan_jax.support import distributed, runtime, user_code
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.exiting import exiting_plainly


def worker_count(asked: int | None) -> int:
    return asked or max(distributed.visible_gpus(os.environ), 1)


def environments(count: int, own: dict[str, str]) -> list[dict[str, str]]:
    """Each worker's: the GPUs are dealt out in turn, and those that share one take memory only as they need it."""
    if not (gpus := distributed.visible_gpus(own)):
        return [own] * count
    names = own["CUDA_VISIBLE_DEVICES"].split(",") if "CUDA_VISIBLE_DEVICES" in own else list(map(str, range(gpus)))
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if count > gpus else {}
    return [own | sharing | {"CUDA_VISIBLE_DEVICES": names[index % gpus].strip()} for index in range(count)]


def run_workers(plan: Plan, records: Records, count: int) -> None:
    """Returns when they have finished. If this process is stopped first, they save and stop too."""
    user_code.trust({source for arm in plan.arms for source in arm.config["origin"]["code"]})
    records.open()
    processes, logs = [], [records.path / "logs" / f"{os.getpid()}-{index}.log" for index in range(count)]
    logs[0].parent.mkdir(exist_ok=True)
    say(f"{count} workers share the runs. They write to {logs[0].parent}, and table.md grows as runs finish.")
    try:
        for index, (log, environment) in enumerate(zip(logs, environments(count, dict(os.environ)), strict=True)):
            with log.open("w") as file:
                command = [sys.executable, "-m", __name__, str(records.path), str(index), str(count)]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment)
            processes.append(process)
            process.stdin.write(json.dumps(dataclasses.asdict(plan)).encode() + b"\n")  # type: ignore[union-attr]
            process.stdin.flush()  # type: ignore[union-attr]
        for process, log in zip(processes, logs, strict=True):
            if process.wait():
                last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-6:])
                raise UserError(f"A worker failed. {log} ends:\n{last_lines}")
    finally:
        for process in processes:
            process.stdin.close()  # type: ignore[union-attr]
            process.wait()


def _work(out: str, index: str, count: str) -> None:
    def stop_with_the_parent() -> None:
        """Its end closes our standard input, however it comes."""
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    plan = Plan.from_json(json.loads(sys.stdin.readline()))
    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    with contextlib.suppress(AttributeError):  # Only Linux can give a process its own cores.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[int(index) % len(cores) :: int(count)])
    runtime.tune_process()
    Worker(plan, Records.at(out)).work()


if __name__ == "__main__":
    with exiting_plainly():
        _work(*sys.argv[1:])
