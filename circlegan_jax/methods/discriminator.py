"""D as a whole: a trunk and a head, perhaps with a frozen observer before them and a classifier beside."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.methods.base import Verdict
from circlegan_jax.networks.base import View


class Discriminator(nn.Module):
    trunk: nn.Module
    head: nn.Module
    classifier: nn.Module | None
    observer: nn.Module | None = None
    trunk_takes_views: bool = True  # rather than only their images

    def __call__(self, seen: jax.Array | View, labels: jax.Array) -> Verdict:
        """`seen` is what `observe` gives."""
        return self.judge(self.embed(seen), labels)

    def observe(self, images: jax.Array) -> jax.Array | View:
        return self.observer(images) if self.observer else images

    def embed(self, seen: jax.Array | View) -> jax.Array:
        seen = seen.images if isinstance(seen, View) and not self.trunk_takes_views else seen
        return self.trunk(seen).astype(jnp.float32)

    def judge(self, embeddings: jax.Array, labels: jax.Array) -> Verdict:
        if embeddings.ndim == 2:
            verdict = self.head(embeddings, labels)
        else:  # A head takes each patch as it would an image.
            count, patches, _ = embeddings.shape
            verdict = self.head(jax.lax.collapse(embeddings, 0, 2), labels.repeat(patches))
            verdict = jax.tree.map(lambda x: x.reshape(count, patches, *x.shape[1:]) if x.ndim else x, verdict)
            embeddings = embeddings.mean(1)
        return verdict.replace(logits=self.classifier(embeddings) if self.classifier else None, labels=labels)

    def whole(self, images: jax.Array, labels: jax.Array) -> Verdict:
        return self(self.observe(images), labels)

    def embed_images(self, images: jax.Array) -> jax.Array:
        return self.embed(self.observe(images))
