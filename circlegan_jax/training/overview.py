"""What a config will train, told before it trains: its parameters, devices and work."""

import dataclasses
from typing import Any

import jax
import numpy as np

from circlegan_jax import mesh as meshes
from circlegan_jax.layers.backend import Backend
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.state import State, abstract_state
from circlegan_jax.training.step import TrainStep


def parameter_totals(state: State) -> dict[str, int]:
    """The papers count D with its pivots, and the centres apart."""

    def count(tree: Any) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(tree))

    centres = count(state.discriminator.params.get("head", {}).get("centers"))
    return {"G": count(state.generator.params), "D": count(state.discriminator.params) - centres, "centres": centres}


def summary(gan: GAN, mesh: jax.sharding.Mesh) -> str:
    totals = ", ".join(
        f"{name} {count:,}" for name, count in parameter_totals(abstract_state(gan, mesh)).items() if count
    )
    devices = f"{mesh.size} x {mesh.devices.flat[0].device_kind}, {np.dtype(gan.backend.dtype).name}"
    method = f"{gan.settings.head.name} head, {gan.settings.loss.name} loss"
    return f"Method: {method}. Parameters: {totals}. Devices: {devices}."


def iteration_flops(gan: GAN) -> float:
    """XLA's count for one whole iteration on one device. It counts a loop's body once, so D's updates are unrolled."""
    plain = dataclasses.replace(gan, backend=Backend(gan.backend.platform))
    lowered = TrainStep(plain, meshes.make_mesh(jax.local_devices(backend="cpu")[:1]), unroll=True).lower()
    return lowered.cost_analysis()["flops"]  # type: ignore[index]
