"""What a compiled step moves between devices.

    JAX_NUM_CPU_DEVICES=8 python -m benchmarks.collectives imagenet128 [batch_size=64 remat=True ...]

It compiles the accelerators' form of the step for simulated devices, and runs nothing.
"""

import re
import sys
from typing import NamedTuple

import jax.numpy as jnp

from circlegan_jax.config import load_settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.counts import arrays_in
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.step import TrainStep

KINDS = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast"


class Traffic(NamedTuple):
    calls: int = 0
    bytes: int = 0  # of their results, on one device


def collectives(hlo: str) -> dict[str, Traffic]:
    """By kind. One inside a loop counts once."""
    found: dict[str, Traffic] = {}
    for result, kind in re.findall(rf"^\s*(?:ROOT )?\S+ = (.*?) ({KINDS})(?:-start)?\(", hlo, re.MULTILINE):
        size = int(sum(array.item_bytes * array.size for array in arrays_in(result)))
        before = found.get(kind, Traffic())
        found[kind] = Traffic(before.calls + 1, before.bytes + size)
    return found


def main(name: str, *overrides: str) -> None:
    settings, mesh = load_settings(name, overrides), meshes.make_mesh()
    gan = GAN(settings.fitted(settings.data.num_classes), Backend("tpu", jnp.bfloat16, settings.remat))
    compiled = TrainStep(gan, mesh).compile()
    print(f"{name} {' '.join(overrides)}: {mesh.size} devices, {settings.batch_size // mesh.size} reals on each")
    for kind, traffic in collectives(compiled.as_text() or "").items():
        print(f"  {kind}: {traffic.calls} calls, {traffic.bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
