"""The residual blocks that CircleGAN shares with SNGAN, SAGAN and BigGAN."""

from collections.abc import Callable

import flax.linen as nn
import jax

from circlegan_jax.layers.convolutions import Resample
from circlegan_jax.layers.kernels import Style
from circlegan_jax.layers.linear import Conv1x1, Conv3x3

MakeNorm = Callable[..., Callable[..., jax.Array]]  # called with `name=`


def activate(x: jax.Array, leak: float) -> jax.Array:
    return nn.leaky_relu(x, leak) if leak else nn.relu(x)


class UpBlock(nn.Module):
    features: int
    style: Style
    norm: MakeNorm

    @nn.compact
    def __call__(self, x: jax.Array, condition: jax.Array | None) -> jax.Array:
        h = nn.relu(self.norm(name="norm1")(x, condition))
        h = Conv3x3(self.features, self.style, resample="up", name="conv1")(h)
        h = nn.relu(self.norm(name="norm2")(h, condition))
        h = Conv3x3(self.features, self.style, name="conv2")(h)
        return h + Conv1x1(self.features, self.style.linear(), resample="up", name="skip")(x)


class FirstBlock(nn.Module):
    """Takes the image, so nothing comes before its first conv."""

    features: int
    style: Style
    leak: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = activate(Conv3x3(self.features, self.style, name="conv1")(x), self.leak)
        h = Conv3x3(self.features, self.style, resample="down", name="conv2")(h)
        return h + Conv1x1(self.features, self.style.linear(), resample="down", name="skip")(x)


class DownBlock(nn.Module):
    features: int
    hidden: int
    style: Style
    norm: MakeNorm
    leak: float
    resample: Resample
    identity_skip: bool  # where the shape does not change

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = activate(self.norm(name="norm1")(x), self.leak)
        h = Conv3x3(self.hidden, self.style, name="conv1")(h)
        h = activate(self.norm(name="norm2")(h), self.leak)
        h = Conv3x3(self.features, self.style, resample=self.resample, name="conv2")(h)
        if self.identity_skip and h.shape == x.shape:
            return h + x
        return h + Conv1x1(self.features, self.style.linear(), resample=self.resample, name="skip")(x)
