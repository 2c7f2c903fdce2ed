"""SphereGAN's ConvNet (Park and Kwon, 2019)."""

import dataclasses

import flax.linen as nn
import jax

from circlegan_jax.layers import Conv3x3, StridedConv
from circlegan_jax.networks.amgan import AMGANGenerator
from circlegan_jax.networks.base import Setup
from circlegan_jax.networks.specs import GeneratorSpec, TrunkSpec
from circlegan_jax.networks.stacks import Trunk


@dataclasses.dataclass(frozen=True)
class SphereGANGeneratorSpec(GeneratorSpec, name="spheregan"):
    """AM-GAN's generator with 4x4 kernels, plain ReLUs and no biases."""

    def module(self, setup: Setup) -> nn.Module:
        return SphereGANGenerator(self, setup)


@dataclasses.dataclass(frozen=True)
class SphereGANTrunkSpec(TrunkSpec, name="spheregan"):
    """A 3x3 convolution for each width, with a strided one between them."""

    def module(self, setup: Setup) -> nn.Module:
        return SphereGANTrunk(self, setup)


class SphereGANGenerator(AMGANGenerator):
    kernel_size = 4
    leak = 0.0
    use_bias = False


class SphereGANTrunk(Trunk):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def layer(conv: type[Conv3x3 | StridedConv], x: jax.Array, width: int, name: str) -> jax.Array:
            x = conv(width, self.style, use_bias=False, name=name)(x)
            return self.drop(self.norm(name=f"{name}_norm")(x))

        x = images
        for index, width in enumerate(self.spec.widths):
            x = layer(Conv3x3, x, width, f"block{index}")
            if index < self.spec.halvings:
                x = self.attend(layer(StridedConv, x, width, f"block{index}_down"))
        return self.pool(x)
