"""Regularisers that go with any head and any loss."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

from circlegan_jax.layers.convolutions import matmul
from circlegan_jax.methods.base import Regulariser, Terms, Update, length


def gradient_penalty(
    score: Callable[[jax.Array], jax.Array], real: jax.Array, fake: jax.Array, key: jax.Array
) -> jax.Array:
    """mean (|grad score| - 1)^2 at a random point between each real and its fake (Gulrajani et al., 2017)."""
    between = real + jax.random.uniform(key, (len(real), 1, 1, 1)) * (fake - real)
    slopes = jax.grad(lambda images: score(images).sum())(between)
    return jnp.square(length(slopes.reshape(len(real), -1)) - 1).mean()


def orthogonal_penalty(params: dict[str, Any]) -> jax.Array:
    """Half the sum of the squared off-diagonal entries of W W^T, over all kernels but the class embedding (BigGAN)."""
    total = jnp.zeros(())
    for path, kernel in traverse_util.flatten_dict(params).items():
        if path[-1] in ("kernel", "direction") and "embedding" not in path:
            matrix = kernel.reshape(-1, kernel.shape[-1])
            # Both Gram matrices have the same norm, and the dense layer's larger one would take gigabytes.
            gram = matmul(matrix.T, matrix) if len(matrix) > matrix.shape[1] else matmul(matrix, matrix.T)
            total += jnp.square(gram).sum() - jnp.square(jnp.square(matrix).sum(0)).sum()
    return total / 2


@dataclasses.dataclass(frozen=True)
class GradientPenalty(Regulariser):
    """What `discriminator.gradient_penalty` turns on. It mixes each real with a fake of its own class."""

    weight: float
    name, stream, fakes_take_real_labels = "gradient_penalty", 0, True
    per_image = True

    def discriminator_terms(self, update: Update) -> Terms:
        assert update.real is not None
        mix_key, pass_key = jax.random.split(update.key)

        def score(images: jax.Array) -> jax.Array:
            return update.judge(images, update.on_fake.labels, pass_key).score

        return {"gradient": self.weight * gradient_penalty(score, update.real, update.fake, mix_key)}


@dataclasses.dataclass(frozen=True)
class OrthogonalPenalty(Regulariser):
    """What `generator.orthogonal_penalty` turns on."""

    weight: float
    name = "orthogonal_penalty"

    def generator_terms(self, update: Update) -> Terms:
        return {"orthogonal": self.weight * orthogonal_penalty(update.params)}
