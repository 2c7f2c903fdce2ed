"""Table 1b of the CircleGAN paper: the head with score "mult", less one more part in each row."""

import dataclasses
from typing import Literal, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.methods.base import Head, Verdict, length
from circlegan_jax.methods.circle import TAU, Circle, CircleHead, center_loss, circle_score, decompose, rms
from circlegan_jax.methods.sphere import inverse_stereographic

Part = Literal["radius_loss", "center_loss", "circles", "score_norm", "l2_projection"]


class AblatedHead(CircleHead):
    removed: tuple[Part, ...] = ("radius_loss",)

    @nn.compact
    def __call__(self, embeddings: jax.Array, labels: jax.Array | None = None) -> Verdict:
        on_sphere = "l2_projection" in self.removed
        embeddings = inverse_stereographic(embeddings) if on_sphere else embeddings
        center, pivot = self.center_and_pivot(embeddings, labels)
        centered = embeddings - jax.lax.stop_gradient(center)  # With no loss of its own, the centre stays at 0.
        along, across = decompose(point := centered / length(centered)[:, None], pivot)
        if "circles" not in self.removed:
            score = circle_score(along, across, "mult")
        elif "score_norm" not in self.removed:  # The angle from the pivot, now over 0 to pi.
            score = jnp.arctan2(across / rms(across), along / rms(along))
        else:
            score = jnp.arctan2(across, along)
        side_losses = {}
        if "center_loss" not in self.removed:
            side_losses["center"] = center_loss(length(jax.lax.stop_gradient(embeddings) - center))
        realness = -along if "circles" in self.removed else -jnp.abs(along)
        return Verdict(TAU["mult"] * score, side_losses=side_losses, point=point, realness=realness)


@dataclasses.dataclass(frozen=True)
class Ablation(Head, name="ablation"):
    """CircleGAN's head with some of its parts taken away."""

    without: Part = "radius_loss"  # and without every part before it
    couples_batch = True
    counted_apart = Circle.counted_apart

    def module(self, num_classes: int, style: LayerStyle) -> nn.Module:
        parts = get_args(Part)
        return AblatedHead(num_classes, removed=parts[: parts.index(self.without) + 1])
