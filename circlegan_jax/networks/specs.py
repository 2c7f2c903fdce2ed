"""The settings that the shipped families share, since each is a stack of stages. The defaults are CircleGAN's."""

import dataclasses
import math
import re
from typing import Any, Literal, Self

import jax

from circlegan_jax.layers import Backend, LayerStyle
from circlegan_jax.layers.attention import AttentionKind
from circlegan_jax.layers.kernels import Init, KernelNorm
from circlegan_jax.networks.base import GeneratorFamily, Setup, TrunkFamily
from circlegan_jax.networks.sizing import check_size, doublings_to
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.schema import BelowOne, NonNegative, PositiveInt


@dataclasses.dataclass(frozen=True)
class StackSpec:
    """The fields of both networks."""

    widths: tuple[PositiveInt, ...] = ()  # empty: fitted to the data
    kernel_norm: KernelNorm = "weight"
    init: Init = "small_uniform"
    norm_epsilon: NonNegative = 1e-3
    attention: tuple[PositiveInt, ...] = ()  # the resolutions that get a layer, by the shorter side
    attention_kind: AttentionKind = "pooled"

    @property
    def recomputes(self) -> bool:
        return bool(self.attention)

    def style(self, backend: Backend) -> LayerStyle:
        return LayerStyle(self.kernel_norm, self.init, backend)

    def check_sizes(self, section: str, setup: Setup, levels: int, attended: range) -> None:
        """`levels` is how often it resamples. The maps that are halved as often as `attended` can have attention."""
        check_size(section, self.widths, setup, levels)
        common = math.gcd(setup.height, setup.width)
        even = sorted(setup.resolution >> level for level in attended if (common >> level) % 2 == 0)
        if not set(self.attention) <= set(even):
            raise UserError(f"{section}.attention={self.attention} must name resolutions among {listing(even)}.")


@dataclasses.dataclass(frozen=True)
class GeneratorSpec(StackSpec, GeneratorFamily):
    """`widths` has the first feature map's channels, then those after each doubling."""

    conditioning: Literal["table", "shared", "concat", "none"] = "table"
    embedding_size: PositiveInt = 128  # of the shared embedding
    hierarchical: bool = False  # a part of z for each block
    blends_classes = True

    @property
    def uses_labels(self) -> bool:
        return self.conditioning != "none"

    @property
    def doublings(self) -> int:
        return len(self.widths) - 1

    def fitted(self, setup: Setup) -> Self:
        spec = dataclasses.replace(self, widths=self.widths or fitting_widths(setup)[0])
        spec.check_sizes(
            "generator", setup, spec.doublings, range(spec.doublings + 1 - len(spec.widths), spec.doublings)
        )
        if spec.hierarchical and spec.latent_size % (spec.doublings + 1):
            raise UserError(
                f"With generator.hierarchical, generator.latent_size must be a multiple of {spec.doublings + 1}."
            )
        if spec.hierarchical and spec.conditioning == "table":
            raise UserError("generator.hierarchical cannot feed class tables. Set generator.conditioning=shared.")
        return spec


@dataclasses.dataclass(frozen=True)
class TrunkSpec(StackSpec, TrunkFamily):
    """`widths` has each block's channels."""

    norm: Literal["batch", "layer", "none"] = "batch"
    joint_batch: bool = True  # batch norm sees reals and fakes together
    dropout: BelowOne = 0.3
    leak: BelowOne = 0.0
    pooling: Literal["mean", "relu_mean", "relu_sum"] = "mean"

    @property
    def halvings(self) -> int:
        return len(self.widths) - 1

    @property
    def couples_batch(self) -> bool:
        return self.norm == "batch" and self.joint_batch

    @property
    def mixes_images(self) -> bool:
        return self.norm == "batch"

    def resolution_after(self, blocks: int, size: int) -> int:
        return size >> min(blocks, self.halvings)

    def head_style(self, backend: Backend) -> LayerStyle:
        return self.style(backend).linear().float32()

    def fitted(self, setup: Setup) -> Self:
        spec = dataclasses.replace(self, widths=self.widths or fitting_widths(setup)[1])
        spec.check_sizes("discriminator", setup, spec.halvings, range(1, spec.halvings + 1))
        return spec

    def freeze(self, params: dict[str, Any], blocks: int, setup: Setup) -> dict[str, Any]:
        if blocks > len(self.widths):
            raise UserError(f"discriminator.frozen_blocks is {blocks}, but D has {len(self.widths)} blocks.")

        def frozen(name: str) -> bool:
            if attention := re.fullmatch(r"attention(\d+)", name):  # It belongs to the block that it follows.
                return int(attention[1]) >= self.resolution_after(blocks, setup.resolution)
            block = re.match(r"(?:block|norm)(\d+)", name)
            return block is not None and int(block[1]) < blocks

        return {name: jax.lax.stop_gradient(layer) if frozen(name) else layer for name, layer in params.items()}


def fitting_widths(setup: Setup) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """G's and D's widths, following the paper's networks for data of that size and that many classes."""
    doublings, image_size = doublings_to(setup), max(setup.height, setup.width)
    if doublings > 4 or image_size > 64:  # as for ImageNet: 64 channels at the image, doubling up to 1,024
        rising = tuple(min(64 << level, 1024) for level in range(doublings + 1))
        return rising[::-1], rising
    if doublings == 4 or setup.num_classes > 20:  # as for Tiny ImageNet and CIFAR-100
        return (256,) * (doublings + 1), tuple(64 << level for level in range(doublings + 1))
    return (256,) * (doublings + 1), (128 if image_size <= 32 else 256,) * (doublings + 1)
