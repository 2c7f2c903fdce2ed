"""The three networks without residual blocks: the small SAGAN ("deconv"), AM-GAN's, and SphereGAN's ConvNet."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.kernels import Style
from circlegan_jax.layers.linear import Conv3x3, Deconv, Dense, LatentDeconv, StridedConv
from circlegan_jax.networks.base import Generator, Trunk


class DeconvGenerator(Generator):
    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        x = z
        for index, (width, condition) in enumerate(zip(self.spec.widths, conditions, strict=True)):
            layer, size = (Deconv, 4) if index else (LatentDeconv, self.first_size)
            x = layer(width, self.style, size=size, cancelled=True, name=f"block{index}")(x)
            x = self.norm(name=f"norm{index}")(x, condition)
            x = self.attend(x) if index else x
        return Deconv(self.channels, self.style.plain(), name="out_conv")(x)


class DeconvTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array, groups: int = 1) -> jax.Array:
        x = images
        for index, width in enumerate(self.spec.widths):
            x = StridedConv(width, self.style, cancelled=self.spec.norm == "batch", name=f"block{index}")(x)
            x = self.attend(self.drop(self.norm(groups)(name=f"norm{index}")(x)))
        return x.reshape(len(x), -1).astype(jnp.float32)  # so the head's dense layer is the last, unpadded conv

    @property
    def head_style(self) -> Style:
        return self.style.linear().float32().plain()


class AMGANGenerator(Generator):
    kernel_size: ClassVar[int] = 3
    leak: ClassVar[float] = 0.2
    use_bias: ClassVar[bool] = True

    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        first, *widths = self.spec.widths
        x = Dense(self.first_size**2 * first, self.style, self.use_bias, name="dense")(z)
        x = x.reshape(-1, self.first_size, self.first_size, first)
        x = self.norm(leak=self.leak, name="dense_norm")(x, conditions[0])
        for index, (width, condition) in enumerate(zip(widths, conditions, strict=True)):
            x = Deconv(width, self.style, self.use_bias, size=self.kernel_size, cancelled=True, name=f"block{index}")(x)
            x = self.attend(self.norm(leak=self.leak, name=f"norm{index}")(x, condition))
        return Conv3x3(self.channels, self.style, self.use_bias, name="out_conv")(x)


class AMGANTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array, groups: int = 1) -> jax.Array:
        def noise() -> jax.Array:
            return 0.1 * jax.random.truncated_normal(self.make_rng("dropout"), -2, 2, images.shape)

        x = Conv3x3(self.spec.widths[0], self.style, name="block0")((images + noise()) * (1 + noise()))
        x = self.drop(activate(x, self.spec.leak))
        for index, width in enumerate(self.spec.widths[1:], start=1):
            x = StridedConv(width, self.style, size=3, cancelled=self.spec.norm == "batch", name=f"block{index}")(x)
            x = self.attend(self.drop(self.norm(groups)(name=f"norm{index}")(x)))
        return self.drop(4 * self.pool(x))


class SphereGANGenerator(AMGANGenerator):
    kernel_size = 4
    leak = 0.0
    use_bias = False


class SphereGANTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array, groups: int = 1) -> jax.Array:
        def layer(conv: type[Conv3x3 | StridedConv], x: jax.Array, width: int, name: str) -> jax.Array:
            x = conv(width, self.style, use_bias=False, name=name)(x)
            return self.drop(self.norm(groups)(name=f"{name}_norm")(x))

        x = images
        for index, width in enumerate(self.spec.widths):
            x = layer(Conv3x3, x, width, f"block{index}")
            if index < self.spec.halvings:
                x = self.attend(layer(StridedConv, x, width, f"block{index}_down"))
        return self.pool(x)
