"""What a config will train, told before it trains: its parameters, devices and work."""

import dataclasses

import jax
import numpy as np
from clu import parameter_overview

from circlegan_jax.layers.backend import Backend
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.state import abstract_state
from circlegan_jax.training.step import TrainStep


def parameter_totals(gan: GAN, mesh: meshes.AnyMesh) -> dict[str, int]:
    """As the papers count them."""
    state, titles = abstract_state(gan, mesh), gan.settings.head.counted_apart
    head = state.discriminator.params.get("head", {})
    apart = {title: head[name].size for name, title in titles.items()}
    g, d = (int(parameter_overview.count_parameters(one.params)) for one in (state.generator, state.discriminator))
    return {"G": g, "D": d - sum(apart.values()), **apart}


def summary(gan: GAN, mesh: jax.sharding.Mesh) -> str:
    totals = ", ".join(f"{name} {count:,}" for name, count in parameter_totals(gan, mesh).items())
    devices = f"{mesh.size} x {mesh.devices.flat[0].device_kind}, {np.dtype(gan.backend.dtype).name}"
    method = f"{gan.settings.head.name} head, {gan.settings.loss.name} loss"
    if regularisers := [part.name for part in gan.settings.regularisers]:
        method += f", with {' and '.join(regularisers)}"
    return f"Method: {method}. Parameters: {totals}. Devices: {devices}."


def iteration_flops(gan: GAN) -> float:
    """XLA's count for one whole iteration on one device. It counts a loop's body once, so D's updates are unrolled."""
    plain = dataclasses.replace(gan, backend=Backend(gan.backend.platform))
    lowered = TrainStep(plain, meshes.make_mesh(jax.local_devices(backend="cpu")[:1]), unroll=True).lower()
    return lowered.cost_analysis()["flops"]  # type: ignore[index]
