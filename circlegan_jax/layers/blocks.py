"""The residual blocks that CircleGAN shares with SNGAN, SAGAN and BigGAN."""

from collections.abc import Callable

import flax.linen as nn
import jax

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.convolutions import Resample
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Conv1x1, Conv3x3, Parts, biased
from circlegan_jax.layers.norms import BatchNorm

MakeNorm = Callable[..., Callable[..., jax.Array]]  # called with `name=`


def _joined(main: Parts, skip: Parts, style: LayerStyle) -> jax.Array:
    """The two biases go in as one, which spares the skip a pass of its own."""
    return style.backend.one_gradient(biased(main[0] + skip[0], main[1], skip[1]))


class UpBlock(nn.Module):
    features: int
    style: LayerStyle
    norm: MakeNorm
    cancelled: bool  # a constant added to the output changes no image

    @nn.compact
    def __call__(self, x: jax.Array, condition: jax.Array | None) -> jax.Array:
        h = self.norm(name="norm1")(x, condition)
        h = Conv3x3(self.features, self.style, resample="up", cancelled=True, name="conv1")(h)
        h = self.norm(name="norm2")(h, condition)
        h, bias = Conv3x3(self.features, self.style, cancelled=self.cancelled, name="conv2").parts(h)
        skip = Conv1x1(self.features, self.style.linear(), resample="up", cancelled=self.cancelled, name="skip")
        # To add the skip inside the convolution, cuDNN would need it written out at the large size.
        return _joined((self.style.backend.unfused(h), bias), skip.parts(x), self.style)


class FirstBlock(nn.Module):
    """Takes the image, so nothing comes before its first conv."""

    features: int
    style: LayerStyle
    leak: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = activate(Conv3x3(self.features, self.style, name="conv1")(x), self.leak)
        conv2 = Conv3x3(self.features, self.style, resample="down", name="conv2")
        skip = Conv1x1(self.features, self.style.linear(), resample="down", name="skip")
        return _joined(conv2.parts(h), skip.parts(x), self.style)


class DownBlock(nn.Module):
    features: int
    hidden: int
    style: LayerStyle
    norm: MakeNorm
    resample: Resample
    identity_skip: bool  # where the shape does not change

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = self.norm(name="norm1")(x)
        norm2 = self.norm(name="norm2")
        h = norm2(Conv3x3(self.hidden, self.style, cancelled=isinstance(norm2, BatchNorm), name="conv1")(h))
        main = Conv3x3(self.features, self.style, resample=self.resample, name="conv2").parts(h)
        if self.identity_skip and main[0].shape == x.shape:
            return _joined(main, (x, None), self.style)
        skip = Conv1x1(self.features, self.style.linear(), resample=self.resample, name="skip")
        return _joined(main, skip.parts(x), self.style)
