"""A generator for short runs. Its units are gated as FastGAN's, its latent steers every layer, and its largest map
has half the image's resolution.
"""

import dataclasses
import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers import Conv3x3, Dense, Embedding, LayerStyle
from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.frozen_convolutions import from_cells
from circlegan_jax.layers.norms import ModulatedBatchNorm
from circlegan_jax.networks.base import GeneratorFamily, Setup
from circlegan_jax.networks.sizing import check_size, doublings_to, rounded_width
from circlegan_jax.support.schema import PositiveInt


@dataclasses.dataclass(frozen=True)
class Light(GeneratorFamily, name="light"):
    """`widths` has the first map's channels, then those after each doubling. The last doubling gives the image."""

    widths: tuple[PositiveInt, ...] = ()
    blends_classes = True

    def fitted(self, setup: Setup) -> Self:
        levels = range(max(doublings_to(setup), 1))[::-1]
        widths = self.widths or tuple(rounded_width(setup.scale * min(24 << level, 128)) for level in levels)
        check_size("generator", widths, setup, len(widths))
        return dataclasses.replace(self, widths=widths)

    def module(self, setup: Setup) -> nn.Module:
        return LightGenerator(self, setup)


class LightGenerator(nn.Module):
    spec: Light
    built_for: Setup

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        (first, *widths), setup = self.spec.widths, self.built_for
        style = LayerStyle("none", "glorot", setup.backend)
        steering = self.steering(z, labels, dataclasses.replace(style.float32(), init="lecun"))

        def modulated(x: jax.Array, name: str) -> jax.Array:
            gentle = dataclasses.replace(style, init="small_uniform")
            norm = ModulatedBatchNorm(1e-5, style=gentle, leak=1, backend=setup.backend, name=name)
            return nn.glu(norm(x, steering))

        sides = setup.height >> len(self.spec.widths), setup.width >> len(self.spec.widths)
        x = Dense(math.prod(sides) * 2 * first, dataclasses.replace(style, init="lecun"), name="dense")(steering)
        x = modulated(x.reshape(-1, *sides, 2 * first), "norm")
        for index, width in enumerate(widths):
            x = modulated(Conv3x3(2 * width, style, False, resample="up", name=f"up{index}")(x), f"up{index}_norm")
            if index < len(widths) - 1:  # The largest map would cost the most, and gain the least.
                x += modulated(Conv3x3(2 * width, style, False, name=f"same{index}")(x), f"same{index}_norm")
        images = from_cells(Conv3x3(4 * setup.channels, style, name="out_conv")(x), 2).astype(jnp.float32) / 2
        # In training, a pixel that is too bright needs its gradient.
        return images if setup.training else jnp.clip(images, -1, 1)

    @nn.nowrap
    def steering(self, z: jax.Array, labels: jax.Array, style: LayerStyle) -> jax.Array:
        """The latent and the class, with a hidden layer of them."""
        if classes := self.built_for.num_classes:
            z = jnp.concatenate([z, Embedding(classes, 16, style, name="embedding")(labels)], 1)
        hidden = Dense(max(128, self.spec.widths[0] // 2), style, name="hidden")(z)
        return jnp.concatenate([z, activate(hidden, 0.2)], 1)
