"""Times the real training iteration beside the same one in PyTorch, alternating in one run, on random data.

    make peers && .venv/bin/python -m benchmarks.speed [CONFIG ...]

On a CPU it runs the quickstart and cifar10; on a GPU, the three ImageNet configs and `torch.compile` too.
"""

import argparse
import contextlib
import json
import math
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.worker import jax_side, random_batches
from circlegan_jax import load, train
from circlegan_jax.config import load_settings, overridden
from circlegan_jax.config.settings import Settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.networks.resnet import ResNetGeneratorSpec, ResNetTrunkSpec
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files, runtime
from circlegan_jax.training.budget import matrix_rate
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.overview import iteration_flops

TORCH_SIDES = ("eager", "compile", "graphs", "eager_malloc")
GPU_ONLY = ["imagenet128", "imagenet128_attention", "sagan_imagenet128"]


class Worker:
    def __init__(self, python: str, job: dict[str, Any]) -> None:
        # No compilation cache, so that the first step's time is a true compile.
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        if job["side"] == "eager_malloc":  # What the product asks of glibc for itself on a CPU.
            environment |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(runtime.KEPT_BYTES))
        command = [python, "-m", "benchmarks.worker"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.facts = self.ask(job)

    def ask(self, message: Any) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(message), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            raise SystemExit("A side of the benchmark stopped. Its error is above.")
        return json.loads(reply)

    def finish(self) -> dict[str, Any]:
        return self.facts | json.loads(self.process.communicate()[0])


def race(config: dict[str, Any], pythons: dict[str, str], gpu: bool, rounds: int) -> dict[str, dict[str, Any]]:
    workers = {side: Worker(python, {"side": side, "config": config, "gpu": gpu}) for side, python in pythons.items()}
    times: dict[str, list[float]] = {side: [] for side in workers}
    for _ in range(rounds):
        for side, worker in workers.items():
            count = max(round(1.5 / times[side][-1]), 1) if times[side] else 1
            times[side].append(worker.ask(count)["seconds"])
    return {side: worker.finish() | {"seconds": statistics.median(times[side])} for side, worker in workers.items()}


def train_on_noise(config: dict[str, Any], folder: pathlib.Path, overrides: dict[str, int]) -> pathlib.Path:
    images, labels = (x.reshape(-1, *x.shape[2:]) for x in random_batches(config, 8))
    class_names = np.arange(max(config["data"]["num_classes"], 1))
    np.savez(folder / "data.npz", images=images, labels=labels, class_names=class_names)
    fields = {"data.source": str(folder / "data.npz"), **overrides}
    with contextlib.redirect_stdout(sys.stderr):
        train(overridden(ConfigDict(config), fields), folder / "run")
    return folder / "run"


def whole_loop(config: dict[str, Any], step_seconds: float, duration: float) -> dict[str, float]:
    """Times `train` over eight logged stretches, with a save and a sample grid after the third and the sixth.

    A save's cost falls on both sides of its log row. The first stretch and the first save compile, and are left out.
    """
    stretch = max(round(duration / step_seconds / 8), 1)
    overrides = {
        "steps": 8 * stretch,
        "log_every": stretch,
        "checkpoint_every": 3 * stretch,
        "sample_every": 3 * stretch,
    }
    with tempfile.TemporaryDirectory() as scratch:
        run = train_on_noise(config, pathlib.Path(scratch), overrides)
        seconds = [row["seconds_per_step"] for row in Workdir.at(run).metrics()]
        model, count = load(run), min(max(round(config["batch_size"] * 20 / step_seconds), 64), 4096)
        model.sample(1)
        start = time.perf_counter()
        model.sample(count)
        rate = count / (time.perf_counter() - start)
    between = (seconds[1] + seconds[4]) / 2
    save = max(stretch * (seconds[5] + seconds[6] - 2 * between), 0)
    interval = min(config["checkpoint_every"], 60 * config["checkpoint_minutes"] / between or math.inf)
    loop = between + save / interval
    return {"between_saves_seconds": between, "save_seconds": save, "loop_seconds": loop, "samples_per_second": rate}


def describe(name: str, result: dict[str, Any]) -> str:
    ours = result["sides"]["jax"]["seconds"]
    share, peak = result["flops"] / ours / result["matrix_rate"], result["matrix_rate"] / 1e9
    lines = [f"{name}: {result['flops'] / 1e9:,.1f} GFLOP, at {share:.0%} of {peak:,.0f} GFLOP/s"]
    for side, facts in result["sides"].items():
        lines.append(
            f"  {side:14}{facts['version']:22}{1e3 * facts['seconds']:10.1f} ms  {facts['seconds'] / ours:5.2f}x ours  "
            f"first step after {facts['first_step_seconds']:.0f} s  peak {facts['peak_bytes'] / 1e9:.2f} GB"
        )
    if "loop_seconds" in result:
        lines.append(
            f"  whole loop {1e3 * result['between_saves_seconds']:.1f} ms a step, and {result['save_seconds']:.1f} s a "
            f"save: {1e3 * result['loop_seconds']:.1f} ms at the config's interval\n"
            f"  {result['samples_per_second']:,.0f} samples/s"
        )
    return "\n".join(lines)


def in_torch(settings: Settings) -> bool:
    """Whether benchmarks/torch_baseline.py does the same work."""
    g, d, method = settings.generator, settings.discriminator, (settings.head.name, settings.loss.name)
    if not (isinstance(g.network, ResNetGeneratorSpec) and isinstance(d.network, ResNetTrunkSpec)):
        return False
    circlegan, projecting = method == ("circle", "relativistic"), settings.data.num_classes > 0 and not d.classifier
    sagan = method == ("linear", "hinge") and d.network.norm == "none" and projecting
    resnets = g.network.conditioning == "table" and d.network.hidden_width == "output"
    extras = d.updates > 1 or g.batch_multiple > 1 or d.gradient_penalty or g.orthogonal_penalty or settings.augment
    return (circlegan or sagan) and resnets and not (extras or settings.regularisers or settings.schedules)


def write_profile(config: dict[str, Any], folder: pathlib.Path) -> None:
    side, options = jax_side(config), jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    side.run(2)
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        side.run(2)
    for raw in folder.rglob("*.xplane.pb"):  # large, and the trace has the same events
        raw.unlink()


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help="override a config field")
    parser.add_argument("--torch_python", default=".venv-peers/bin/python", help="with PyTorch; empty for no race")
    parser.add_argument("--sides", help=f"of PyTorch, with commas: {', '.join(TORCH_SIDES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--loop_seconds", type=float, default=60, help="how long to run the whole loop; 0 skips it")
    parser.add_argument("--profile", action="store_true", help="write a trace of two iterations into --out")
    parser.add_argument("--out", type=pathlib.Path, help="a folder for each config's results, written as they come")
    args = parser.parse_args(arguments)
    if args.sides and not set(args.sides.split(",")) <= set(TORCH_SIDES):
        parser.error(f"the sides are {', '.join(TORCH_SIDES)}, not {args.sides}")
    if args.torch_python and not shutil.which(args.torch_python):
        parser.error(f"there is no {args.torch_python}. Run `make peers`, or give --torch_python= to time JAX alone")
    return args


def main(arguments: list[str] | None = None) -> None:
    args = parse(arguments)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share one GPU.
    runtime.tune_process()
    backend = Backend.detect()
    gpu, rate = backend.platform == "gpu", matrix_rate(backend)
    usual = "eager,compile,graphs" if gpu else "eager,eager_malloc"
    sides = (args.sides or usual).split(",") if args.torch_python else []
    pythons = {"jax": sys.executable} | dict.fromkeys(sides, args.torch_python)
    for path in args.configs or ["quickstart:circlegan", "cifar10", *(GPU_ONLY if gpu else [])]:
        settings, name = load_settings(path, args.set), pathlib.PurePath(path).name.removesuffix(".py")
        settings = settings.fitted(settings.data.num_classes)
        if sides and not in_torch(settings):
            raise SystemExit(f"The PyTorch side does not implement {name}. Give --torch_python= to time JAX alone.")
        result: dict[str, Any] = {"device": jax.devices()[0].device_kind, "matrix_rate": rate, "overrides": args.set}
        result["flops"] = iteration_flops(GAN(settings, backend))
        result["sides"] = race(settings.to_dict(), pythons, gpu, args.rounds)
        if args.loop_seconds:
            result |= whole_loop(settings.to_dict(), result["sides"]["jax"]["seconds"], args.loop_seconds)
        print(describe(name, result), flush=True)
        if args.out:
            files.write_json(args.out / f"speed_{name}.json", result)
        if args.out and args.profile:
            write_profile(settings.to_dict(), args.out / f"profile_{name}")


if __name__ == "__main__":
    main()
