"""FastGAN's generator (Liu et al., 2021), in Projected GAN's lighter form: one gated convolution for each doubling."""

import dataclasses
import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers import BatchNorm, Conv3x3, Dense, Embedding, LayerStyle
from circlegan_jax.layers.convolutions import pool
from circlegan_jax.layers.norms import ModulatedBatchNorm
from circlegan_jax.networks.base import GeneratorFamily, Setup
from circlegan_jax.networks.sizing import check_size, doublings_to, rounded_width
from circlegan_jax.support.schema import PositiveInt

SHARES = (16, 8, 4, 2, 2, 1, 0.5, 0.25, 0.125)  # each resolution's width, from 4 px up
GATE_SPAN = 4  # doublings between a map and the one whose channels it gates


@dataclasses.dataclass(frozen=True)
class FastGAN(GeneratorFamily, name="fastgan"):
    """`widths` has the first map's channels, then those after each doubling."""

    widths: tuple[PositiveInt, ...] = ()
    blends_classes = True

    def fitted(self, setup: Setup) -> Self:
        widths = self.widths or tuple(rounded_width(12 * setup.scale * x) for x in SHARES[: doublings_to(setup) + 1])
        check_size("generator", widths, setup, len(widths) - 1)
        return dataclasses.replace(self, widths=widths)

    def module(self, setup: Setup) -> nn.Module:
        return FastGenerator(self.widths, setup)


class FastGenerator(nn.Module):
    widths: tuple[int, ...]
    built_for: Setup

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        (first, *widths), setup = self.widths, self.built_for
        style, linear = LayerStyle("spectral", "fan_in", setup.backend), {"leak": 1, "backend": setup.backend}
        sides = setup.height >> len(widths), setup.width >> len(widths)
        z *= jax.lax.rsqrt(jnp.square(z).mean(1, keepdims=True) + 1e-8)
        x = Dense(math.prod(sides) * 2 * first, style, False, name="dense")(z).reshape(-1, *sides, 2 * first)
        maps, embedding = [nn.glu(BatchNorm(1e-5, name="norm", **linear)(x))], None  # type: ignore[arg-type]
        if setup.num_classes:
            embedding = Embedding(setup.num_classes, 256, style.plain(), name="embedding")(labels)
        for index, width in enumerate(widths):
            norm, options = (ModulatedBatchNorm, {"style": style}) if setup.num_classes else (BatchNorm, {})
            x = Conv3x3(2 * width, style, False, resample="up", name=f"up{index}")(maps[-1])
            x = nn.glu(norm(1e-5, name=f"norm{index}", **linear, **options)(x, embedding))  # type: ignore[arg-type]
            if len(maps) >= GATE_SPAN:  # Skip-layer excitation
                coarse = maps[-GATE_SPAN]
                while coarse.shape[1:3] != sides:
                    coarse = pool(coarse)
                hidden = nn.swish(Dense(width, style, False, name=f"gate{index}")(jax.lax.collapse(coarse, 1)))
                x *= nn.sigmoid(Dense(width, style, False, name=f"gate{index}_out")(hidden))[:, None, None]
            maps.append(x)
        images = Conv3x3(setup.channels, style, name="out_conv")(maps[-1]).astype(jnp.float32)
        return images if setup.training else jnp.clip(images, -1, 1)
