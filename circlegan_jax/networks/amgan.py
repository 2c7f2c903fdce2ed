"""AM-GAN's networks (Zhou et al., 2018)."""

import dataclasses
import math
from typing import ClassVar

import flax.linen as nn
import jax

from circlegan_jax.layers import Conv3x3, Deconv, Dense, StridedConv
from circlegan_jax.layers.activations import activate
from circlegan_jax.networks.base import Setup
from circlegan_jax.networks.specs import GeneratorSpec, TrunkSpec
from circlegan_jax.networks.stacks import Generator, Trunk


@dataclasses.dataclass(frozen=True)
class AMGANGeneratorSpec(GeneratorSpec, name="amgan"):
    """A dense layer, then a transposed convolution for each doubling."""

    def module(self, setup: Setup) -> nn.Module:
        return AMGANGenerator(self, setup)


@dataclasses.dataclass(frozen=True)
class AMGANTrunkSpec(TrunkSpec, name="amgan"):
    """Noise on the image, then strided convolutions with dropout."""

    def resolution_after(self, blocks: int, size: int) -> int:
        return size >> blocks - 1

    def module(self, setup: Setup) -> nn.Module:
        return AMGANTrunk(self, setup)


class AMGANGenerator(Generator):
    kernel_size: ClassVar[int] = 3
    leak: ClassVar[float] = 0.2
    use_bias: ClassVar[bool] = True

    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        first, *widths = self.spec.widths
        x = Dense(math.prod(self.first_sides) * first, self.style, self.use_bias, name="dense")(z)
        x = x.reshape(-1, *self.first_sides, first)
        x = self.norm(leak=self.leak, name="dense_norm")(x, conditions[0])
        for index, (width, condition) in enumerate(zip(widths, conditions, strict=True)):
            x = Deconv(width, self.style, self.use_bias, size=self.kernel_size, cancelled=True, name=f"block{index}")(x)
            x = self.attend(self.norm(leak=self.leak, name=f"norm{index}")(x, condition))
        return Conv3x3(self.built_for.channels, self.style, self.use_bias, name="out_conv")(x)


class AMGANTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def noise() -> jax.Array:
            return 0.1 * jax.random.truncated_normal(self.make_rng("dropout"), -2, 2, images.shape)

        x = Conv3x3(self.spec.widths[0], self.style, name="block0")((images + noise()) * (1 + noise()))
        x = self.drop(activate(x, self.spec.leak))
        for index, width in enumerate(self.spec.widths[1:], start=1):
            x = StridedConv(width, self.style, size=3, cancelled=self.spec.norm == "batch", name=f"block{index}")(x)
            x = self.attend(self.drop(self.norm(name=f"norm{index}")(x)))
        return self.drop(4 * self.pool(x))
