"""What a network is made of. The defaults are CircleGAN's."""

import dataclasses
from typing import Literal

from circlegan_jax.schema import Count, Fraction, Positive, Weight

KernelNorm = Literal["weight", "spectral", "none"]
Init = Literal["small_uniform", "glorot", "glorot_relu", "glorot_normal", "orthogonal", "normal", "fan_in"]
AttentionKind = Literal["pooled", "full", "residual"]


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    architecture: Literal["resnet", "deconv", "amgan", "spheregan"] = "resnet"
    widths: tuple[Positive, ...] = ()  # empty: fitted to the data
    kernel_norm: KernelNorm = "weight"
    init: Init = "small_uniform"
    norm_epsilon: Weight = 1e-3
    attention: tuple[Positive, ...] = ()  # the resolutions that get a layer
    attention_kind: AttentionKind = "pooled"


@dataclasses.dataclass(frozen=True)
class GeneratorSpec(NetworkSpec):
    """`widths` has the first feature map's channels, then those after each doubling."""

    latent_size: Positive = 128
    conditioning: Literal["table", "shared", "concat", "none"] = "table"
    embedding_size: Positive = 128  # of the shared embedding
    hierarchical: bool = False  # a part of z for each block

    @property
    def doublings(self) -> int:
        return len(self.widths) - (self.architecture != "deconv")  # whose last doubling makes the image


@dataclasses.dataclass(frozen=True)
class TrunkSpec(NetworkSpec):
    """`widths` has each block's channels. All blocks halve the resolution but a ResNet's last `flat_blocks`."""

    flat_blocks: Count = 1
    norm: Literal["batch", "layer", "none"] = "batch"
    joint_batch: bool = True  # batch norm sees reals and fakes together
    dropout: Fraction = 0.3
    leak: Fraction = 0.0
    hidden_width: Literal["output", "input"] = "output"
    identity_skip: bool = False
    pooling: Literal["mean", "relu_mean", "relu_sum"] = "mean"

    @property
    def halvings(self) -> int:
        flat = {"resnet": self.flat_blocks, "deconv": 0}.get(self.architecture, 1)
        return len(self.widths) - flat


def fitting_widths(image_size: int, num_classes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """G's and D's widths, following the paper's networks for data of that size and that many classes."""
    doublings = 0
    while image_size % (2 << doublings) == 0 and image_size >> doublings >= 8:
        doublings += 1
    if doublings > 4 or image_size > 64:  # as for ImageNet: 64 channels at the image, doubling up to 1,024
        rising = tuple(min(64 << level, 1024) for level in range(doublings + 1))
        return rising[::-1], rising
    if doublings == 4 or num_classes > 20:  # as for Tiny ImageNet and CIFAR-100
        return (256,) * (doublings + 1), tuple(64 << level for level in range(doublings + 1))
    return (256,) * (doublings + 1), (128 if image_size <= 32 else 256,) * (doublings + 1)
