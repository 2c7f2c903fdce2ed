"""R3GAN's networks (Huang et al., 2024): inverted bottlenecks with grouped convolutions, and no norm of any kind."""

import dataclasses
import functools
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.convolutions import matmul, pad, precision_of
from circlegan_jax.layers.linear import biased, class_rows
from circlegan_jax.networks.base import GeneratorFamily, Setup, TrunkFamily
from circlegan_jax.networks.sizing import check_size, doublings_to, rounded_width
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.schema import PositiveInt

BLOCKS, LEAK, CLASS_SIZE = 2, 0.2, 64


@dataclasses.dataclass(frozen=True)
class Stages:
    """`widths` has the channels at each resolution, in the order that the network meets them."""

    widths: tuple[PositiveInt, ...] = ()
    group_size: PositiveInt = 16  # channels in each group of a 3x3 convolution
    recomputes = True

    def checked(self, section: str, setup: Setup, order: int, scale: float) -> Self:
        levels = range(doublings_to(setup) + 1)
        fitting = [rounded_width(min(16 * scale * 2**level, 96 * scale), self.group_size) for level in levels]
        widths = self.widths or tuple(fitting[::order])
        check_size(section, widths, setup, len(widths) - 1)
        if any(2 * width % self.group_size for width in widths):
            raise UserError(f"Twice each of {section}.widths must be a multiple of {section}.group_size.")
        return dataclasses.replace(self, widths=widths)


@dataclasses.dataclass(frozen=True)
class R3GANGenerator(Stages, GeneratorFamily, name="r3gan"):
    """The latent scales the channels of a learnt first map."""

    blends_classes = True

    def fitted(self, setup: Setup) -> Self:
        return self.checked("generator", setup, -1, setup.scale)

    def module(self, setup: Setup) -> nn.Module:
        return Generator(self, setup)


@dataclasses.dataclass(frozen=True)
class R3GANTrunk(Stages, TrunkFamily, name="r3gan"):
    """It ends in a learnt weighting of the last map's places. `head.name=r3gan` completes it."""

    def fitted(self, setup: Setup) -> Self:
        return self.checked("discriminator", setup, 1, setup.scale)

    def module(self, setup: Setup) -> nn.Module:
        return Trunk(self, setup)


def scaled_normal(gain: float = 1) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_in", "normal")


def _along(x: jax.Array, axis: int, start: int, stop: int | None, step: int = 1) -> jax.Array:
    return jax.lax.slice_in_dim(x, start, stop, step, axis)


def halved(x: jax.Array) -> jax.Array:
    """The filter [1, 3, 3, 1] / 8 along each side, at stride 2."""
    x = pad(x)
    for axis in (1, 2):
        a, b, c, d = (_along(x, axis, tap, tap + x.shape[axis] - 3, 2) for tap in range(4))
        x = (a + d + 3 * (b + c)) / 8
    return x


def doubled(x: jax.Array) -> jax.Array:
    """Four times the transpose of `halved`."""
    x = pad(x)
    for axis in (1, 2):
        before, own, after = _along(x, axis, 0, -2), _along(x, axis, 1, -1), _along(x, axis, 2, None)
        x = jax.lax.collapse(jnp.stack([before + 3 * own, after + 3 * own], axis + 1), axis, axis + 2) / 4
    return x


def grouped_conv(x: jax.Array, kernel: jax.Array, on_cpu: bool) -> jax.Array:
    """3x3 and zero-padded. XLA's own is ten times slower on a CPU than one product for each group."""
    (n, h, w, c), size, kernel = x.shape, kernel.shape[2], kernel.astype(x.dtype)
    if not on_cpu:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x,
            kernel,
            (1, 1),
            "SAME",
            dimension_numbers=layout,
            feature_group_count=c // size,
            precision=precision_of(x),
        )
    groups = jnp.moveaxis(pad(x).reshape(n, h + 2, w + 2, -1, size), 3, 0)
    patches = jnp.concatenate([groups[:, :, i : i + h, j : j + w] for i in range(3) for j in range(3)], -1)
    y = patches.reshape(len(groups), -1, 9 * size) @ kernel.reshape(9 * size, -1, size).swapaxes(0, 1)
    return y.swapaxes(0, 1).reshape(x.shape)


class Block(nn.Module):
    spec: Stages
    on_cpu: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """It starts as the identity, and its gain falls with the network's depth, as in Fixup."""
        width, zeros = x.shape[-1], nn.initializers.zeros
        draw = scaled_normal((2 / (1 + LEAK**2)) ** 0.5 * (BLOCKS * len(self.spec.widths)) ** -0.25)
        h = matmul(x, self.param("widen", draw, (width, 2 * width)))
        h = activate(biased(h, self.param("bias1", zeros, (2 * width,))), LEAK)
        h = grouped_conv(h, self.param("grouped", draw, (3, 3, self.spec.group_size, 2 * width)), self.on_cpu)
        h = activate(biased(h, self.param("bias2", zeros, (2 * width,))), LEAK)
        return x + matmul(h, self.param("narrow", zeros, (2 * width, width)))


class Network(nn.Module):
    spec: Stages
    built_for: Setup

    @nn.nowrap
    def to_width(self, x: jax.Array, width: int, name: str, always: bool = False) -> jax.Array:
        if x.shape[-1] == width and not always:
            return x
        return matmul(x, self.param(name, scaled_normal(), (x.shape[-1], width)))

    @nn.nowrap
    def blocks(self, x: jax.Array, stage: int) -> jax.Array:
        backend = self.built_for.backend
        make = functools.partial(nn.remat(Block) if backend.remat else Block, self.spec, backend.platform == "cpu")
        is_smallest = min(x.shape[1:3]) <= self.built_for.resolution >> len(self.spec.widths) - 1
        x = x.astype(jnp.float32 if is_smallest else backend.dtype)
        for index in range(BLOCKS):
            x = make(name=f"stage{stage}_block{index}")(x)
        return x


class Generator(Network):
    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        (first, *widths), setup = self.spec.widths, self.built_for
        if classes := setup.num_classes:
            table = self.param("embedding", nn.initializers.normal(classes**-0.5), (classes, CLASS_SIZE))
            z = jnp.concatenate([z, class_rows(table, labels)], 1)
        basis = self.param(
            "basis", nn.initializers.normal(1), (setup.height >> len(widths), setup.width >> len(widths), first)
        )
        x = self.blocks(basis * self.to_width(z, first, "dense", always=True)[:, None, None], 0)
        for stage, width in enumerate(widths, 1):
            x = self.blocks(doubled(self.to_width(x, width, f"stage{stage}_entry")), stage)
        images = self.to_width(x, setup.channels, "to_image", always=True).astype(jnp.float32)
        return images if setup.training else jnp.clip(images, -1, 1)


class Trunk(Network):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        first, *widths = self.spec.widths
        x = self.blocks(self.to_width(images.astype(self.built_for.backend.dtype), first, "from_image", always=True), 0)
        for stage, width in enumerate(widths, 1):
            x = self.blocks(self.to_width(halved(x), width, f"stage{stage}_entry"), stage)
        places = jax.lax.collapse(x, 1, 3)
        return (places * self.param("basis", scaled_normal(), places.shape[1:])).sum(1)
