"""One side of benchmarks/speed.py, in a process of its own, so that each side has its own libraries and peak memory.

It reads a job as a line of JSON and reports its set-up. Then, for each count that it reads, it times that many
iterations. At the end of its input it reports its peak memory.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Side(NamedTuple):
    version: str
    run: Callable[[int], int]  # at least that many iterations, to the end; it returns how many
    device_peak: Callable[[], int | None]


def random_batches(config: dict[str, Any], count: int) -> tuple[np.ndarray, np.ndarray]:
    data, rows, random = config["data"], (count, config["batch_size"]), np.random.default_rng(0)
    images = random.integers(0, 256, (*rows, data["image_size"], data["image_size"], data["channels"]), np.uint8)
    return images, random.integers(0, max(data["num_classes"], 1), rows, np.int32)


def jax_side(config: dict[str, Any]) -> Side:
    import jax

    from circlegan_jax.config.settings import Settings
    from circlegan_jax.layers.backend import Backend
    from circlegan_jax.support import mesh as meshes
    from circlegan_jax.support import runtime
    from circlegan_jax.training.feeding import steps_per_dispatch
    from circlegan_jax.training.gan import GAN
    from circlegan_jax.training.state import initial_state
    from circlegan_jax.training.step import Controls, TrainStep, batches_per_step
    from circlegan_jax.training.tally import Tally

    runtime.tune_process()
    settings, mesh = Settings.from_dict(config), meshes.make_mesh(jax.devices()[:1])
    gan = GAN(settings, Backend.detect(settings.precision, settings.remat))
    step, size = TrainStep(gan, mesh), steps_per_dispatch(gan, 1)
    rows = random_batches(config, size * batches_per_step(gan))
    batches = meshes.place(tuple(x.reshape(size, -1, *x.shape[1:]) for x in rows), meshes.split(mesh, 2))
    tally, controls = meshes.place((Tally.empty(step.metric_shapes), Controls.of(settings)), meshes.replicated(mesh))
    compiled, state = step.compile(size), step.pack(initial_state(gan, mesh))

    def run(count: int) -> int:
        nonlocal state
        for _ in (dispatches := range(0, count, size)):
            state, _ = compiled(state, tally, batches, controls)
        jax.block_until_ready(state)
        return size * len(dispatches)

    return Side(f"jax {jax.__version__}", run, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"))


def torch_side(config: dict[str, Any], gpu: bool, side: str) -> Side:
    import torch

    from benchmarks.torch_baseline import Trainer

    torch.backends.cudnn.benchmark = True
    trainer = Trainer(config, "cuda" if gpu else "cpu", {"compile": "default", "graphs": "reduce-overhead"}.get(side))
    images, labels = (torch.from_numpy(x).to(trainer.device) for x in random_batches(config, 2))

    def run(count: int) -> int:
        for _ in range(count):
            trainer.iterate(images, labels.long())
        if gpu:
            torch.cuda.synchronize()
        return count

    return Side(f"torch {torch.__version__}", run, lambda: torch.cuda.max_memory_allocated() if gpu else None)


def main() -> None:
    def reply(**values: Any) -> None:
        print(json.dumps(values), flush=True)

    def timed(count: int) -> float:
        start = time.perf_counter()
        done = side.run(count)
        return (time.perf_counter() - start) / done

    job, start = json.loads(input()), time.perf_counter()
    side = jax_side(job["config"]) if job["side"] == "jax" else torch_side(job["config"], job["gpu"], job["side"])
    side.run(1)
    reply(version=side.version, first_step_seconds=time.perf_counter() - start)
    for line in sys.stdin:
        reply(seconds=timed(int(line)))
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    reply(peak_bytes=side.device_peak() or host_peak)


if __name__ == "__main__":
    main()
