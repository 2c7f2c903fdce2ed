"""What a config will train, told before it trains: the summary line, and the dry run."""

import dataclasses
from typing import Any

import jax
import numpy as np
from clu import parameter_overview

from circlegan_jax import mesh as meshes
from circlegan_jax.layers.backend import Backend
from circlegan_jax.loading import load
from circlegan_jax.settings import Settings
from circlegan_jax.training.finetuning import inherit_networks
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.run import check_batch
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


def dry_run(settings: Settings) -> str:
    """Checks the settings and traces the step at full size. It allocates nothing and reads no data."""
    if settings.finetune_from:
        settings = inherit_networks(settings, load(settings.finetune_from).config)
    settings, mesh = settings.fitted(settings.data.num_classes), meshes.make_mesh()
    check_batch(settings, mesh.size)
    gan = GAN(settings, Backend.detect(settings.precision, settings.remat))
    state, flops, data = abstract_state(gan, mesh), iteration_flops(gan), settings.data
    params = {"generator": state.generator.params, "discriminator": state.discriminator.params}
    return "\n".join(
        [
            parameter_overview.get_parameter_overview(params, include_stats=False),
            f"Data: {data.source or 'not set'}, not read; {data.image_size} px, {data.num_classes} classes.",
            summary(gan, mesh),
            f"State: {sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) / 1e6:,.1f} MB.",
            f"Work: {flops / 1e9:,.1f} GFLOP an iteration at batch {settings.batch_size}.",
        ]
    )
