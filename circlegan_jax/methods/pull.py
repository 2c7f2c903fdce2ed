"""Pulls each fake towards the real image whose code it was drawn for."""

import dataclasses

import jax
import jax.numpy as jnp

from circlegan_jax.layers.convolutions import pool
from circlegan_jax.methods.base import Regulariser, Terms, Update, length, root
from circlegan_jax.support.schema import NonNegative


def apart(a: jax.Array, b: jax.Array) -> jax.Array:
    """One minus the mean cosine, along the last axis."""
    return 1 - ((a * b).sum(-1) / (length(a) * length(b))).mean()


@dataclasses.dataclass(frozen=True)
class Pull(Regulariser, name="pull"):
    """In the frozen features: `whole` compares each map's mean, and `local` the deeper maps, place by place.

    `pixels` compares the images at half their resolution, for a discriminator that has no frozen features.
    """

    whole: NonNegative = 4.0
    local: NonNegative = 2.0
    pixels: NonNegative = 0.0

    @property
    def needs_codes(self) -> bool:  # type: ignore[override]
        return bool(self.whole or self.local or self.pixels)

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        return self.needs_codes and not self.pixels

    def generator_terms(self, update: Update) -> Terms:
        if not (update.on_real and update.on_real.view and update.on_fake.view):  # Its weights are all 0.
            return {}
        real, fake = update.on_real.view, update.on_fake.view
        pairs = [(a.astype(jnp.float32), b.astype(jnp.float32)) for a, b in zip(real.maps, fake.maps, strict=True)]
        whole = sum(apart(a.mean((1, 2)), b.mean((1, 2))) for a, b in pairs)
        local = sum(apart(a, b) for a, b in pairs[1:])
        pixels = root(jnp.square(pool(real.images - fake.images)).mean((1, 2, 3))).mean()
        return {"pull": update.kept * (self.whole * whole + self.local * local + self.pixels * pixels)}
