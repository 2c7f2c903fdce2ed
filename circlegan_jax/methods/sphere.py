"""SphereGAN's head (Park and Kwon, 2019). With the Wasserstein loss, it matches moments of the distance to a pole."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Dense
from circlegan_jax.methods.base import Head, Verdict, length
from circlegan_jax.support.schema import PositiveInt


def inverse_stereographic(points: jax.Array) -> jax.Array:
    """From the plane to the unit sphere of one more dimension. Far points go to the north pole."""
    square = jnp.square(points).sum(-1, keepdims=True)
    return jnp.concatenate([2 * points, square - 1], axis=-1) / (square + 1)


def distance_to_north(points: jax.Array) -> jax.Array:
    """arccos of the last coordinate on the sphere, in a form whose slope is finite at both poles."""
    return 2 * jnp.arctan2(1, length(points))


class SphereHead(nn.Module):
    dimensions: int
    moments: int
    style: LayerStyle

    @nn.compact
    def __call__(self, embeddings: jax.Array, labels: jax.Array) -> Verdict:
        distance = distance_to_north(Dense(self.dimensions, self.style, name="dense")(embeddings))
        score = jnp.stack([distance**power for power in range(1, self.moments + 1)]).sum(0)
        return Verdict(score, monitors={"distance": distance})


@dataclasses.dataclass(frozen=True)
class Sphere(Head, name="sphere"):
    """The sum of the first `moments` powers of the distance to the pole, on a sphere of `dimensions`."""

    dimensions: PositiveInt = 1024
    moments: PositiveInt = 3
    sees_labels = False

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        return SphereHead(self.dimensions, self.moments, style)
