"""Batch and layer norm. Statistics are float32 and, under `jit`, span the batch of all devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.kernels import Style
from circlegan_jax.layers.linear import Dense, class_rows


def moments(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """The mean and the biased variance, in one pass over x."""
    x = x.astype(jnp.float32)
    mean = x.mean(axes)
    return mean, jnp.maximum(jnp.square(x).mean(axes) - jnp.square(mean), 0)


def _per_image(values: jax.Array) -> jax.Array:
    return values[..., None, None, :]


class BatchNorm(nn.Module):
    """Uses the "statistics" collection when it is given, and the batch's own statistics otherwise."""

    epsilon: float
    groups: int = 1  # interleaved batches that are normalised apart

    @nn.compact
    def __call__(self, x: jax.Array, condition: jax.Array | None = None) -> jax.Array:
        mean, variance = self.statistics(x)
        scale, shift = self.affine(x.shape[-1], condition)
        scale = scale * jax.lax.rsqrt(variance + self.epsilon)
        return (x * _per_image(scale) + _per_image(shift - mean * scale)).astype(x.dtype)

    def statistics(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.has_variable("statistics", "mean"):
            return self.get_variable("statistics", "mean"), self.get_variable("statistics", "variance")
        if self.groups > 1:
            mean, variance = moments(x.reshape(-1, self.groups, *x.shape[1:]), (0, 2, 3))
            return jnp.tile(mean, (len(x) // self.groups, 1)), jnp.tile(variance, (len(x) // self.groups, 1))
        mean, variance = moments(x, (0, 1, 2))
        if self.is_mutable_collection("statistics"):
            self.put_variable("statistics", "mean", mean)
            self.put_variable("statistics", "variance", variance)
        return mean, variance

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return _scale_and_shift(self, (channels,))


class ClassBatchNorm(BatchNorm):
    """One scale row and one shift row per class. The condition is the labels."""

    num_classes: int = 1

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        assert condition is not None
        scale, shift = _scale_and_shift(self, (self.num_classes, channels))
        return class_rows(scale, condition), class_rows(shift, condition)


class ModulatedBatchNorm(BatchNorm):
    """BigGAN's: the scale and the shift are linear maps of a vector."""

    style: Style = Style()

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        assert condition is not None
        scale, shift = (Dense(channels, self.style.float32(), False, name=name) for name in ("scale", "shift"))
        return 1 + scale(condition), shift(condition)


class LayerNorm(nn.Module):
    """Over each image's whole feature map, with a scale and a shift per channel."""

    epsilon: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mean, variance = (value[:, None, None, None] for value in moments(x, (1, 2, 3)))
        scale, shift = _scale_and_shift(self, x.shape[-1:])
        return ((x - mean) * jax.lax.rsqrt(variance + self.epsilon) * scale + shift).astype(x.dtype)


def _scale_and_shift(module: nn.Module, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    return module.param("scale", nn.initializers.ones, shape), module.param("shift", nn.initializers.zeros, shape)
