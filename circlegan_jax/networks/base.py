"""The two interfaces of a network. A generator draws images, and a trunk turns images into embeddings for D's head.

A family is a frozen dataclass whose fields become config fields, and whose `module` returns a Flax module. That may
keep variables in any collection. "params" is trained, "frozen" never changes, and the others are mutable in training.
What it sows into "metrics" is logged.
"""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.layers import Backend, LayerStyle
from circlegan_jax.support.choices import Choice
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.schema import NonNegativeInt, PositiveInt, Rule, ZeroToOne

Spread = Annotated[float, Rule("above 0", lambda value: value > 0)]


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a network is built for: the data, the hardware, and for a trunk, the batch that it is about to see."""

    height: int
    width: int
    channels: int  # 1, 3, or 4 for RGBA
    num_classes: int  # 0 when unconditional
    backend: Backend = dataclasses.field(default_factory=Backend)
    paired: bool = False  # Reals and fakes alternate in the batch.
    fakes_only: bool = False  # Gradients are wanted only for the fakes among the images, as in G's update.
    held_norms: bool = False  # No gradient should flow through the statistics of a batch.
    training: bool = True  # False for a trained model, whose trunk should drop nothing out.
    scale: float = 1.0  # for a family that fits its own widths: how much wider than usual
    code_size: int = 0  # of the codes that D gives G

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        return self.height, self.width, self.channels

    @property
    def resolution(self) -> int:
        """The shorter side, by which a feature map's size is named."""
        return min(self.height, self.width)


@flax.struct.dataclass
class View:
    """What the frozen part of a trunk makes of a batch."""

    images: jax.Array
    maps: list[jax.Array]
    codes: jax.Array | None = None  # A fake is given that of the real which it was drawn for.


class UnsuitableSize(UserError):
    """For a family's `fitted` to raise. The user is then told the nearest size that would do."""


@dataclasses.dataclass(frozen=True)
class Family(Choice):
    """What generators and trunks have in common."""

    @property
    def recomputes(self) -> bool:
        """Whether its module saves memory when `setup.backend.remat` is set."""
        return False

    def module(self, setup: Setup) -> nn.Module:
        """The network."""
        raise NotImplementedError

    def fitted(self, setup: Setup) -> Self:
        """A chance to fill in fields that depend on the data, and to raise UserError for those that do not suit it."""
        return self


@dataclasses.dataclass(frozen=True)
class GeneratorFamily(Family):
    """A kind of generator, chosen by `generator.architecture`.

    Its module maps latents (n, latent_size) and integer labels (n,) to float32 NHWC images in [-1, 1]. With no
    collection mutable it is sampling, and then no image may depend on the others.
    """

    registry: ClassVar[dict[str, type["GeneratorFamily"]]] = {}
    blends_classes: ClassVar[bool] = False  # Its module also takes weights (n, classes) in place of labels.

    latent_size: PositiveInt = 128
    code_size: NonNegativeInt = 0  # so much of z becomes a code, before the module sees it
    code_groups: PositiveInt = 64  # the most Gaussians from which a sample's code is drawn
    code_spread: Spread = 1.0  # their width, over that of the real codes
    code_noise: ZeroToOne = 0.0  # the share of a real's code that is drawn anew, once G has seen the data often

    @property
    def uses_labels(self) -> bool:
        """Whether an image depends on its label, where the data has classes."""
        return True


@dataclasses.dataclass(frozen=True)
class TrunkFamily(Family):
    """A kind of discriminator body, chosen by `discriminator.architecture`.

    Its module maps float32 NHWC images in [-1, 1] to embeddings (n, features), or (n, patches, features) to have each
    patch judged. It may draw from the "dropout" stream.
    """

    registry: ClassVar[dict[str, type["TrunkFamily"]]] = {}

    @property
    def couples_batch(self) -> bool:
        """Whether a fake's embedding depends on the reals beside it. G's update then shows D reals too."""
        return False

    @property
    def mixes_images(self) -> bool:
        """Whether an embedding depends on any other image of the batch, as under batch norm."""
        return self.couples_batch

    @property
    def pretrained_on_imagenet(self) -> bool:
        """If so, Inception would flatter its GAN, and scores are by DINOv2 unless the user asks."""
        return False

    def observer(self, setup: Setup) -> nn.Module | None:
        """A frozen first part, from images to a View, which `module` then takes in place of images.

        Reals and fakes pass through it apart, so that no gradient is worked out for the reals.
        """
        return None

    def calibrated(
        self, setup: Setup, batches: Iterable[np.ndarray], known: dict[str, Any]
    ) -> tuple[dict[str, Any], np.ndarray]:
        """For a new run: the observer's "frozen" variables, given uint8 batches of the data, and those images' codes.

        `known` has the variables of the observer that the run is fine-tuned from, if there is one.
        """
        raise NotImplementedError

    def head_style(self, backend: Backend) -> LayerStyle:
        """For the layers of the head and of the classifier."""
        return LayerStyle("none", "glorot", backend).float32()

    def freeze(self, params: dict[str, Any], blocks: int, setup: Setup) -> dict[str, Any]:
        """`params`, with no gradient through those of the first `blocks` blocks."""
        raise UserError(f"discriminator.architecture={self.name} has no blocks, so it takes no frozen_blocks.")


def interleave(real: jax.Array, fake: jax.Array) -> jax.Array:
    """One batch, in which reals and fakes alternate. Unlike concatenation, this moves no image to another device."""
    return jax.lax.collapse(jnp.stack([real, fake], axis=1), 0, 2)


def deinterleave(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
    pairs = batch.reshape(-1, 2, *batch.shape[1:])
    return pairs[:, 0], pairs[:, 1]
