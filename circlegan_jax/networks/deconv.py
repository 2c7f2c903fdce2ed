"""The small SAGAN: a DCGAN with attention, and no residual blocks."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers import Backend, Deconv, LayerStyle, StridedConv
from circlegan_jax.layers.linear import LatentDeconv
from circlegan_jax.networks.base import Setup
from circlegan_jax.networks.specs import GeneratorSpec, TrunkSpec
from circlegan_jax.networks.stacks import Generator, Trunk


@dataclasses.dataclass(frozen=True)
class DeconvGeneratorSpec(GeneratorSpec, name="deconv"):
    """Transposed convolutions, of which the last makes the image."""

    @property
    def doublings(self) -> int:
        return len(self.widths)

    def module(self, setup: Setup) -> nn.Module:
        return DeconvGenerator(self, setup)


@dataclasses.dataclass(frozen=True)
class DeconvTrunkSpec(TrunkSpec, name="deconv"):
    """A strided convolution for each width. The whole last map is the embedding."""

    @property
    def halvings(self) -> int:
        return len(self.widths)

    def head_style(self, backend: Backend) -> LayerStyle:
        return super().head_style(backend).plain()

    def module(self, setup: Setup) -> nn.Module:
        return DeconvTrunk(self, setup)


class DeconvGenerator(Generator):
    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        x = z
        for index, (width, condition) in enumerate(zip(self.spec.widths, conditions, strict=True)):
            layer: Any = Deconv if index else functools.partial(LatentDeconv, sides=self.first_sides)
            x = layer(width, self.style, cancelled=True, name=f"block{index}")(x)
            x = self.norm(name=f"norm{index}")(x, condition)
            x = self.attend(x) if index else x
        return Deconv(self.built_for.channels, self.style.plain(), name="out_conv")(x)


class DeconvTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images
        for index, width in enumerate(self.spec.widths):
            x = StridedConv(width, self.style, cancelled=self.spec.norm == "batch", name=f"block{index}")(x)
            x = self.attend(self.drop(self.norm(name=f"norm{index}")(x)))
        return x.reshape(len(x), -1).astype(jnp.float32)  # so the head's dense layer is the last, unpadded conv
