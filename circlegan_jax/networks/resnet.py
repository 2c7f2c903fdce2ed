"""The ResNets of CircleGAN, SNGAN, WGAN-GP, SAGAN and BigGAN. They differ only in their specs."""

import dataclasses
import math
from typing import Literal

import flax.linen as nn
import jax

from circlegan_jax.layers import BatchNorm, Conv3x3, Dense
from circlegan_jax.layers.blocks import DownBlock, FirstBlock, UpBlock
from circlegan_jax.networks.base import Setup, deinterleave, interleave
from circlegan_jax.networks.specs import GeneratorSpec, TrunkSpec
from circlegan_jax.networks.stacks import Generator, Trunk
from circlegan_jax.support.schema import NonNegativeInt


@dataclasses.dataclass(frozen=True)
class ResNetGeneratorSpec(GeneratorSpec, name="resnet"):
    """A dense layer, then a residual block for each doubling."""

    recomputes = True

    def module(self, setup: Setup) -> nn.Module:
        return ResNetGenerator(self, setup)


@dataclasses.dataclass(frozen=True)
class ResNetTrunkSpec(TrunkSpec, name="resnet"):
    """Residual blocks, which all halve the resolution but the last `flat_blocks`."""

    flat_blocks: NonNegativeInt = 1
    hidden_width: Literal["output", "input"] = "output"  # of a block's first conv
    identity_skip: bool = False  # no 1x1 conv where a block keeps its shape
    recomputes = True

    @property
    def halvings(self) -> int:
        return len(self.widths) - self.flat_blocks

    def module(self, setup: Setup) -> nn.Module:
        return ResNetTrunk(self, setup)


class ResNetGenerator(Generator):
    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        first, *widths = self.spec.widths
        x = Dense(math.prod(self.first_sides) * first, self.style.linear(), name="dense")(z)
        x = x.reshape(-1, *self.first_sides, first)
        for index, (width, condition) in enumerate(zip(widths, conditions, strict=True)):
            # The skips carry a constant on as a constant, as far as the last norm. Attention does not.
            cancelled = all(size < 2 * min(x.shape[1:3]) for size in self.spec.attention)
            block = self.recomputable(UpBlock)(width, self.style, self.norm, cancelled, name=f"block{index}")
            x = self.attend(block(x, condition))
        x = self.make_norm(BatchNorm)(name="out_norm")(x)
        return Conv3x3(self.built_for.channels, self.style.linear(), name="out_conv")(x)


class ResNetTrunk(Trunk):
    spec: ResNetTrunkSpec

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        spec = self.spec
        first = self.recomputable(FirstBlock)(spec.widths[0], self.style, spec.leak, name="block0")
        if (
            self.built_for.fakes_only and self.built_for.paired
        ):  # No norm ties the two yet, so the reals skip the way back.
            real, fake = deinterleave(images)
            x = interleave(first(jax.lax.stop_gradient(real)), first(fake))
        else:
            x = first(images)
        x = self.attend(self.drop(x))
        for index, width in enumerate(spec.widths[1:], start=1):
            halves = index < spec.halvings
            block = self.recomputable(DownBlock)(
                features=width,
                hidden=width if spec.hidden_width == "output" else x.shape[-1],
                style=self.style,
                norm=self.norm,
                resample="down" if halves else "same",
                identity_skip=spec.identity_skip,
                name=f"block{index}",
            )
            x = self.drop(block(x))
            x = self.attend(x) if halves else x
        return self.pool(x)
