"""D as a whole: a trunk, a head, and perhaps a classifier."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.methods.base import Verdict


class Discriminator(nn.Module):
    trunk: nn.Module
    head: nn.Module
    classifier: nn.Module | None

    def __call__(self, images: jax.Array, labels: jax.Array) -> Verdict:
        return self.judge(self.embed(images), labels)

    def embed(self, images: jax.Array) -> jax.Array:
        return self.trunk(images).astype(jnp.float32)

    def judge(self, embeddings: jax.Array, labels: jax.Array) -> Verdict:
        logits = self.classifier(embeddings) if self.classifier else None
        return self.head(embeddings, labels).replace(logits=logits, labels=labels)
