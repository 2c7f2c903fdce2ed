"""The two interfaces of a method. A head scores embeddings, and a loss compares the scores of reals and fakes.

Both are frozen dataclasses whose fields are their config section.
"""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax

from circlegan_jax.layers.kernels import Style

Terms = dict[str, jax.Array]  # named scalars, which are summed into a loss and logged one by one


@flax.struct.dataclass
class Verdict:
    """What D makes of a batch."""

    score: jax.Array  # (n,), higher for images that look real
    penalties: Terms = dataclasses.field(default_factory=dict)  # added to D's loss
    side_losses: Terms = dataclasses.field(
        default_factory=dict
    )  # minimised beside D's loss, by the head's own variables
    monitors: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # (n,) each; their means are logged
    histograms: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # (n, bins) one-hot; summed for reports
    logits: jax.Array | None = None  # (n, classes), from the auxiliary classifier
    labels: jax.Array | None = None

    def class_loss(self) -> jax.Array:
        """The classifier's cross-entropy, or 0 without a classifier."""
        if self.logits is None:
            return jnp.zeros(())
        return optax.softmax_cross_entropy_with_integer_labels(self.logits, self.labels).mean()


@dataclasses.dataclass(frozen=True)
class Head:
    name: ClassVar[str]
    registry: ClassVar[dict[str, type["Head"]]] = {}
    couples_batch: ClassVar[bool] = False  # one image's score depends on the other images

    def __init_subclass__(cls, name: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name, Head.registry[name] = name, cls

    def module(self, num_classes: int, style: Style) -> nn.Module:
        """A module from (embeddings, labels) to a Verdict. `num_classes` is 0 when unconditional."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Loss:
    name: ClassVar[str]
    registry: ClassVar[dict[str, type["Loss"]]] = {}
    relativistic: ClassVar[bool] = False  # G's loss needs the reals' scores
    needs_classifier: ClassVar[bool] = False

    def __init_subclass__(cls, name: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name, Loss.registry[name] = name, cls

    @property
    def labels_fakes(self) -> bool:
        """Whether a fake is judged against the label that it was drawn for."""
        return True

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        raise NotImplementedError

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        """`real` may be None unless the loss is relativistic."""
        raise NotImplementedError


def root(square: jax.Array) -> jax.Array:
    """A square root whose slope is finite at 0."""
    return jnp.sqrt(square + 1e-12)


def length(vectors: jax.Array) -> jax.Array:
    return root(jnp.square(vectors).sum(-1))
