"""Batch and layer norm. Statistics are float32 and, under `jit`, span the batch of all devices."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers import activations, sums
from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Dense, class_rows


def moments(x: jax.Array, axes: sums.Axes, paired: bool) -> sums.Pair:
    """The mean and the biased variance, in one pass over x."""
    x = x.astype(jnp.float32)
    total, squares = sums.paired_sums(x, jnp.square(x), axes) if paired else (x.sum(axes), jnp.square(x).sum(axes))
    count = x.size // total.size
    mean = total / count
    return mean, jnp.maximum(squares / count - jnp.square(mean), 0)


class Norm(nn.Module):
    """A norm, and the ReLU that follows each one."""

    epsilon: float
    leak: float = dataclasses.field(default=0, kw_only=True)
    backend: Backend = dataclasses.field(default_factory=Backend, kw_only=True)

    @nn.compact
    def __call__(self, x: jax.Array, condition: jax.Array | None = None) -> jax.Array:
        mean, variance = self.statistics(x)
        scale, shift = self.affine(x.shape[-1], condition)
        scale = scale * jax.lax.rsqrt(variance + self.epsilon)
        modulate = activations.modulate_in_two_passes if self.backend.cudnn else activations.modulate
        return modulate(x, scale, shift - mean * scale, self.leak)

    def statistics(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        raise NotImplementedError

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return _scale_and_shift(self, (channels,))


class BatchNorm(Norm):
    """Batch norm, then a ReLU. It trains on each batch's own statistics, and samples on those measured at each save."""

    groups: int = 1  # interleaved batches that are normalised apart
    held: bool = dataclasses.field(default=False, kw_only=True)  # No gradient flows through the statistics.

    def statistics(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.has_variable("statistics", "mean"):
            return self.get_variable("statistics", "mean"), self.get_variable("statistics", "variance")
        x = jax.lax.stop_gradient(x) if self.held else x
        if self.groups > 1:
            mean, variance = moments(x.reshape(-1, self.groups, *x.shape[1:]), (0, 2, 3), self.backend.cudnn)
            return jnp.tile(mean, (len(x) // self.groups, 1)), jnp.tile(variance, (len(x) // self.groups, 1))
        mean, variance = moments(x, (0, 1, 2), self.backend.cudnn)
        if self.is_mutable_collection("statistics"):
            self.put_variable("statistics", "mean", mean)
            self.put_variable("statistics", "variance", variance)
        return mean, variance


class ClassBatchNorm(BatchNorm):
    """BatchNorm with one scale row and one shift row per class. The condition is the labels."""

    num_classes: int = 1

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        assert condition is not None
        tables = jnp.hstack(_scale_and_shift(self, (self.num_classes, channels)))  # One lookup has one gradient.
        rows = class_rows(tables, condition)
        return rows[:, :channels], rows[:, channels:]


class ModulatedBatchNorm(BatchNorm):
    """BigGAN's: the scale and the shift are linear maps of a vector."""

    style: LayerStyle = LayerStyle()

    def affine(self, channels: int, condition: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        assert condition is not None
        scale, shift = (Dense(channels, self.style.float32(), False, name=name) for name in ("scale", "shift"))
        return 1 + scale(condition), shift(condition)


class LayerNorm(Norm):
    """Layer norm over each image's whole feature map, with a scale and a shift per channel, then a ReLU."""

    def statistics(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, variance = moments(x, (1, 2, 3), self.backend.cudnn)
        return mean[:, None], variance[:, None]


def _scale_and_shift(module: nn.Module, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    return module.param("scale", nn.initializers.ones, shape), module.param("shift", nn.initializers.zeros, shape)
