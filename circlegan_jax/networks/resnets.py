"""The ResNets of CircleGAN, SNGAN, WGAN-GP, SAGAN and BigGAN. They differ only in their specs."""

import flax.linen as nn
import jax

from circlegan_jax.layers.blocks import DownBlock, FirstBlock, UpBlock
from circlegan_jax.layers.linear import Conv3x3, Dense
from circlegan_jax.layers.norms import BatchNorm
from circlegan_jax.networks.base import Generator, Trunk


class ResNetGenerator(Generator):
    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        first, *widths = self.spec.widths
        x = Dense(self.first_size**2 * first, self.style.linear(), name="dense")(z)
        x = x.reshape(-1, self.first_size, self.first_size, first)
        for index, (width, condition) in enumerate(zip(widths, conditions, strict=True)):
            x = self.recomputable(UpBlock)(width, self.style, self.norm, name=f"block{index}")(x, condition)
            x = self.attend(x)
        x = nn.relu(BatchNorm(self.spec.norm_epsilon, name="out_norm")(x))
        return Conv3x3(self.channels, self.style.linear(), name="out_conv")(x)


class ResNetTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array, groups: int = 1) -> jax.Array:
        spec = self.spec
        x = self.recomputable(FirstBlock)(spec.widths[0], self.style, spec.leak, name="block0")(images)
        x = self.attend(self.drop(x))
        for index, width in enumerate(spec.widths[1:], start=1):
            halves = index < spec.halvings
            block = self.recomputable(DownBlock)(
                features=width,
                hidden=width if spec.hidden_width == "output" else x.shape[-1],
                style=self.style,
                norm=self.norm(groups),
                leak=spec.leak,
                resample="down" if halves else "same",
                identity_skip=spec.identity_skip,
                name=f"block{index}",
            )
            x = self.drop(block(x))
            x = self.attend(x) if halves else x
        return self.pool(x)
