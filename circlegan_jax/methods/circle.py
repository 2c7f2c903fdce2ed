"""CircleGAN (Shim and Cho, NeurIPS 2020). Equation numbers are the paper's.

Embeddings go onto a hypersphere around a centre. D gathers reals near the great circle, where there is most room,
and pushes fakes to the poles. Every rms and mean spans the whole batch of reals and fakes, and carries gradient.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import class_rows
from circlegan_jax.methods.base import Head, Loss, Terms, Verdict, length, root
from circlegan_jax.support.schema import NonNegative

Score = Literal["real", "add", "mult"]
Statistic = Literal["rms", "norms"]  # of the batch: that of Eq. 2 and 3, and those of the trunk's batch norms
LATITUDE_BINS = 360  # from the great circle to the pole, for the report
TAU = {"real": 5.0, "add": 5.0, "mult": 10.0}


def rms(values: jax.Array) -> jax.Array:
    """The root mean square over the whole batch."""
    return root(jnp.square(values).mean())


def decompose(v: jax.Array, pivot: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eq. 1: the signed length of v along its unit pivot, and the length of the rest."""
    along = (v * pivot).sum(-1)
    return along, length(v - along[:, None] * pivot)


def held_rms(values: jax.Array) -> jax.Array:
    """The same number, through which no gradient flows."""
    return stop_gradient(rms(values))


def circle_score(
    along: jax.Array, across: jax.Array, score: Score, rms: Callable[[jax.Array], jax.Array] = rms
) -> jax.Array:
    """Eq. 2 to 4, from the two lengths of Eq. 1."""
    projected = root(jnp.square(along))
    realness = -projected / rms(projected)  # Eq. 2
    diversifiability = across / rms(across)  # Eq. 3
    if score == "add":
        return realness + diversifiability  # Eq. 4a
    if score == "mult":
        return jnp.arctan2(diversifiability, -realness)  # Eq. 4b
    return realness


def relativistic_loss(high: jax.Array, low: jax.Array) -> jax.Array:
    """Eq. 5, on scores that are already multiplied by tau. D puts the reals high, and G the fakes."""
    return nn.softplus(low.mean() - high).mean() + nn.softplus(low - high.mean()).mean()


def center_loss(radius: jax.Array) -> jax.Array:
    """Eq. 6."""
    return optax.huber_loss(radius).mean()


def radius_loss(radius: jax.Array) -> jax.Array:
    """Eq. 7, with the 1/n of the authors' code for the paper's 1/n^2."""
    return optax.huber_loss(radius - rms(radius)).mean()


class CircleHead(nn.Module):
    """Scores a batch that holds both reals and fakes, with one centre and one pivot per class."""

    num_classes: int = 0
    score: Score = "real"
    tau: float = 0  # 0: the paper's value for the score
    holds_rms: bool = False

    @nn.compact
    def __call__(self, embeddings: jax.Array, labels: jax.Array | None = None) -> Verdict:
        center, pivot = self.center_and_pivot(embeddings, labels)
        # Algorithm 1 in one backward pass: Eq. 6 reaches only the centres, and nothing else reaches them.
        centered = embeddings - stop_gradient(center)
        radius = length(centered)
        along, across = decompose(point := centered / radius[:, None], pivot)
        latitude = jnp.degrees(jnp.arctan2(jnp.abs(along), across))
        tau = jnp.where(self.tau > 0, self.tau, TAU[self.score])
        return Verdict(
            score=tau * circle_score(along, across, self.score),
            score_for_generator=tau * circle_score(along, across, self.score, held_rms) if self.holds_rms else None,
            penalties={"radius": radius_loss(radius)},
            side_losses={"center": center_loss(length(stop_gradient(embeddings) - center))},
            monitors={"radius": radius, "latitude": latitude},
            histograms={"latitudes": nn.one_hot((latitude * LATITUDE_BINS / 90).astype(int), LATITUDE_BINS)},
            point=point,
            realness=-jnp.abs(along),  # Eq. 2, without the batch's rms
        )

    def center_and_pivot(self, embeddings: jax.Array, labels: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        shape = (max(self.num_classes, 1), embeddings.shape[-1])
        draw = nn.initializers.glorot_uniform() if self.num_classes else nn.initializers.orthogonal()
        centers, pivots = self.param("centers", nn.initializers.zeros, shape), self.param("pivots", draw, shape)
        pivots = pivots / length(pivots)[:, None]
        if not self.num_classes:
            return centers, pivots
        if labels is None:
            raise ValueError("A CircleHead with classes needs labels.")
        return class_rows(centers, labels), class_rows(pivots, labels)


@dataclasses.dataclass(frozen=True)
class Circle(Head, name="circle"):
    """CircleGAN's head. `score` picks Eq. 2, 4a or 4b, and a `tau` of 0 takes the paper's value for it.

    `hold` names the statistics that G's update takes as constants. The paper holds none.
    """

    score: Score = "real"
    tau: NonNegative = 0.0
    hold: tuple[Statistic, ...] = ()
    couples_batch = True
    counted_apart: ClassVar[dict[str, str]] = {"centers": "centres"}

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        return CircleHead(num_classes, self.score, self.tau, "rms" in self.hold)

    @property
    def holds_norms(self) -> bool:
        return "norms" in self.hold


@dataclasses.dataclass(frozen=True)
class SteadyCircle(Circle, name="steady_circle"):
    """CircleGAN's head, except that G cannot gain by spoiling a few samples to move the batch's statistics.

    The scores and D's update are the paper's. In G's update, each fake's gradient comes from its own score alone.
    """

    hold: tuple[Statistic, ...] = ("rms", "norms")


@dataclasses.dataclass(frozen=True)
class Relativistic(Loss, name="relativistic"):
    """Eq. 5 and the auxiliary classifier's Eq. 8. The head adds Eq. 7 to D's loss."""

    generator_class_weight: NonNegative = 1.0  # the paper's; less gives more varied, less typical samples
    relativistic = True

    def discriminator(self, real: Verdict, fake: Verdict) -> Terms:
        return {"adversarial": relativistic_loss(real.score, fake.score), "class": real.class_loss()}

    def generator(self, real: Verdict | None, fake: Verdict) -> Terms:
        assert real is not None
        class_loss = self.generator_class_weight * fake.class_loss()
        return {"adversarial": relativistic_loss(fake.score, real.score), "class": class_loss}
