"""The interfaces of a method. A head scores embeddings, a loss compares the scores of reals and fakes, and a
regulariser adds terms or changes what D sees.

Each is a frozen dataclass whose fields are its config section. Any of its floats may follow a schedule.
"""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.networks.base import View
from circlegan_jax.support.choices import Choice

Terms = dict[str, jax.Array]  # named scalars, which are summed into a loss and logged one by one
Values = dict[str, jax.Array]  # what a loss or a regulariser carries from one update to the next


@flax.struct.dataclass
class Verdict:
    """What D makes of a batch."""

    score: jax.Array  # (n,) or (n, patches), higher for images that look real
    penalties: Terms = dataclasses.field(default_factory=dict)  # added to D's loss
    side_losses: Terms = dataclasses.field(default_factory=dict)  # minimised by the head's own variables
    monitors: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # (n,) each; their means are logged
    histograms: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # (n, bins) one-hot; summed for reports
    logits: jax.Array | None = None  # (n, classes), from the auxiliary classifier
    labels: jax.Array | None = None
    point: jax.Array | None = None  # what `Model.embed` gives, if not the trunk's embedding
    realness: jax.Array | None = None  # what `Model.realness` gives, if the score depends on the other images
    view: View | None = None  # what the trunk's frozen part saw, if it has one
    score_for_generator: jax.Array | None = None  # the same values, if G is to get another gradient from them than D

    def for_generator(self) -> "Verdict":
        """As G's loss is given it."""
        own = self.score_for_generator
        return self if own is None else dataclasses.replace(self, score=own)

    def class_loss(self) -> jax.Array:
        """The classifier's cross-entropy, or 0 without a classifier."""
        if self.logits is None:
            return jnp.zeros(())
        return optax.softmax_cross_entropy_with_integer_labels(self.logits, self.labels).mean()


@dataclasses.dataclass(frozen=True)
class Update:
    """What a loss or a regulariser can see of one update, of D or of G. Images are float32 NHWC in [-1, 1]."""

    real: jax.Array | None  # None in G's update, unless the method needs reals there
    fake: jax.Array
    on_real: Verdict | None
    on_fake: Verdict
    judge: Callable[[jax.Array, Any, jax.Array], Verdict]  # calls D again, on (images, labels, a random key)
    params: dict[str, Any]  # of the network that is being updated
    key: jax.Array  # random, and this part's own
    values: Values  # this part's own, as `initial_values` first gave them
    kept: jax.Array | float = 1.0  # the share of each fake's code that is its real's: see `generator.code_noise`


@dataclasses.dataclass(frozen=True)
class Head(Choice):
    """The end of D, which turns the trunk's embeddings into a Verdict. It is chosen by `head.name`."""

    registry: ClassVar[dict[str, type["Head"]]] = {}
    couples_batch: ClassVar[bool] = False  # One image's score depends on the other images.
    counted_apart: ClassVar[dict[str, str]] = {}  # parameters that its paper leaves out of D's total, with their titles

    @property
    def sees_labels(self) -> bool:
        """Whether a score depends on the image's label, where the data has classes."""
        return True

    @property
    def holds_norms(self) -> bool:
        """Whether G's update takes the statistics of the trunk's batch norms as constants."""
        return False

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        """A module from (embeddings, labels) to a Verdict. `num_classes` is 0 when unconditional."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Objective(Choice):
    """What losses and regularisers have in common. Every hook runs inside the jitted step, and may be left out."""

    fakes_take_real_labels: ClassVar[bool] = False  # In D's update, fake i is drawn for the class of real i.
    per_image: ClassVar[bool] = False  # It needs each image's score to depend on that image alone.
    needs_codes: ClassVar[bool] = False  # It compares each fake with the real whose code it was drawn for.
    needs_features: ClassVar[bool] = False  # It does nothing unless D looks through a pretrained network.

    def discriminator_terms(self, update: Update) -> Terms:
        """Named scalars to add to D's loss."""
        return {}

    def generator_terms(self, update: Update) -> Terms:
        """Named scalars to add to G's loss."""
        return {}

    def augment(self, key: jax.Array, images: jax.Array, values: Values) -> jax.Array:
        """Changes every batch before D sees it. G's gradient passes through this."""
        return images

    def initial_values(self) -> Values:
        """Arrays of its own, such as a running mean. They are saved with the run, and the scalars are logged."""
        return {}

    def next_values(self, update: Update) -> Values:
        """Those arrays after an update of D, in the same shapes and dtypes."""
        return update.values

    @property
    def stream(self) -> int:
        """Numbers its random keys, so that adding one part does not change the noise of another."""
        return zlib.crc32(self.name.encode()) >> 1


@dataclasses.dataclass(frozen=True)
class Regulariser(Objective):
    """An addition to any loss. A run may have several: `config.regularisers.NAME = {"FIELD": VALUE}` adds one."""

    registry: ClassVar[dict[str, type["Regulariser"]]] = {}


@dataclasses.dataclass(frozen=True)
class Loss(Objective):
    """The game between G and D, chosen by `loss.name`.

    Most losses need only the verdicts, and give `discriminator` and `generator`. One that needs the images, or must
    call D again, overrides `discriminator_terms` or `generator_terms` instead.
    """

    registry: ClassVar[dict[str, type["Loss"]]] = {}
    relativistic: ClassVar[bool] = False  # G's loss needs the reals' scores.
    needs_classifier: ClassVar[bool] = False

    @property
    def labels_fakes(self) -> bool:
        """Whether a fake is judged against the label that it was drawn for."""
        return True

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        """The terms that D minimises."""
        raise NotImplementedError

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        """The terms that G minimises. `real` may be None unless the loss is relativistic."""
        raise NotImplementedError

    def discriminator_terms(self, update: Update) -> Terms:
        assert update.on_real is not None
        return self.discriminator(update.on_real, update.on_fake)

    def generator_terms(self, update: Update) -> Terms:
        return self.generator(update.on_real, update.on_fake)


def root(square: jax.Array) -> jax.Array:
    """A square root whose slope is finite at 0."""
    return jnp.sqrt(square + 1e-12)


def length(vectors: jax.Array) -> jax.Array:
    """The Euclidean norm along the last axis, with a finite slope at 0."""
    return root(jnp.square(vectors).sum(-1))
