"""A generator outside training: its module, and the statistics that stand in for a batch's."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.config.sections import DataSettings, GeneratorSettings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.networks import GeneratorFamily, Setup
from circlegan_jax.networks.codes import generator_of
from circlegan_jax.support import mesh as meshes

STANDING_BATCHES = 8


@dataclasses.dataclass(frozen=True)
class Design:
    """A generator without its weights."""

    family: GeneratorFamily
    setup: Setup

    @classmethod
    def of(cls, config: Mapping[str, Any], platform: str = "") -> "Design":
        """That of a run's config, in float32. It needs nothing of D or of the method."""
        family = GeneratorSettings.from_dict(config["generator"], config.get("origin", {}).get("code", ())).network
        # The forms for training on an accelerator have no forward mode, which a user's jvp would need.
        backend = Backend(platform or ("cpu" if jax.default_backend() == "cpu" else "any"))
        return cls(
            family,
            dataclasses.replace(
                DataSettings.of_run(config).setup, backend=backend, training=False, code_size=family.code_size
            ),
        )

    @property
    def module(self) -> nn.Module:
        return generator_of(self.family, self.setup)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def standing_variables(
    design: Design, mesh: meshes.AnyMesh, batch_size: int, params: Any, buffers: Any, labels: Any = None
) -> Any:
    """`buffers`, with spectral vectors settled on these weights, and batch-norm statistics of so many batches.

    Those have uniform classes, unless `labels` has theirs.
    """
    z_key, label_key = jax.random.split(jax.random.key(0))
    z = jax.random.normal(z_key, (STANDING_BATCHES, batch_size, design.family.latent_size))
    if labels is None:
        labels = jax.random.permutation(label_key, STANDING_BATCHES * batch_size) % max(design.setup.num_classes, 1)
    batches = jax.lax.with_sharding_constraint((z, labels.reshape(z.shape[:2])), meshes.split(mesh, 1))

    def updated(collection: str, buffers: Any, z: jax.Array, labels: jax.Array) -> Any:
        return design.module.apply({"params": params, **buffers}, z, labels, mutable=[collection])[1]

    if "spectral" in buffers:  # The images are not used here, so only the power iterations run.
        first = z[0], labels[:batch_size]
        buffers = jax.lax.fori_loop(0, 30, lambda _, last: last | updated("spectral", last, *first), buffers)
    statistics = jax.lax.map(lambda batch: updated("statistics", buffers, *batch), batches)
    standing = buffers | jax.tree.map(lambda values: values.mean(0), statistics)
    return jax.lax.with_sharding_constraint(standing, meshes.replicated(mesh))


def draw_known(module: nn.Module, variables: Any, z: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    """A compiled program can raise nothing, so a label that is out of range gives an image of NaN."""
    images: Any = module.apply(jax.tree.map(jnp.asarray, variables), z, labels)
    if not classes or labels.ndim > 1:
        return images
    return jnp.where(((labels >= 0) & (labels < classes))[:, None, None, None], images, jnp.nan)
