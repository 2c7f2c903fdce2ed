"""A trained discriminator outside training, where one image's result never depends on another."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.config.settings import Settings
from circlegan_jax.methods.discriminator import Discriminator
from circlegan_jax.models.sampling import CHUNK, Model, padded
from circlegan_jax.models.texture import Range, textures

STANDING_IMAGES = 256
# The usual textures are those of the model's own samples, without this share at each end, which may be stripes.
# Real images are more varied than that, so an image must lie so many times further out to count as unusual.
USUAL_TAIL, ROOM = 0.1, 1.5


@dataclasses.dataclass(frozen=True, eq=False)
class Critic:
    module: Discriminator
    variables: dict[str, Any]
    classes: int
    usual: Range
    lowest: float = np.inf  # the realness of the model's least real sample

    @classmethod
    def of(cls, model: Model, variables: dict[str, Any]) -> "Critic":
        """All that it needs to know of images comes from the model's own samples, so that no data is needed."""
        settings, setup = Settings.from_dict(model.config), model.design.setup
        module, variables = settings.discriminator_module(setup), jax.device_put(variables)
        samples = model.sample(STANDING_IMAGES)
        if settings.discriminator.network.mixes_images:
            variables |= _statistics(module, variables, samples)
        critic = cls(module, variables, setup.num_classes, Range.of(textures(samples), USUAL_TAIL))
        labels = model.labels(STANDING_IMAGES) if model.class_names else None
        return dataclasses.replace(critic, lowest=float(critic._verdicts(samples, labels)[1].min()))

    def __call__(self, images: np.ndarray, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each image's embedding and its realness. With no labels, D picks each image's class.

        D can take what it has never seen for real, so an image of unusual texture is put below all usual ones.
        """
        embeddings, realness = self._verdicts(images, labels)
        measured = np.concatenate([textures(images[at : at + CHUNK]) for at in range(0, len(images), CHUNK)])
        excess = self.usual.excess(measured, ROOM).astype(np.float32)
        return embeddings, np.where(excess > 0, np.minimum(realness, self.lowest) - excess, realness)

    def _verdicts(self, images: np.ndarray, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        known = np.full(len(images), -1, np.int32) if labels is None else labels
        chunks = zip(padded(images, CHUNK), padded(known, CHUNK), strict=True)
        parts = [_judge(self.module, self.variables, *chunk, self.classes if labels is None else 0) for chunk in chunks]
        embeddings, realness = (np.concatenate(part)[: len(images)] for part in zip(*parts, strict=True))
        return embeddings, realness


def _apply(module: Discriminator, variables: Any, *inputs: Any, **options: Any) -> Any:
    return module.apply(variables, *inputs, rngs={"dropout": jax.random.key(0)}, **options)


@functools.partial(jax.jit, static_argnums=0)
def _statistics(module: Discriminator, variables: Any, images: jax.Array) -> Any:
    return _apply(module, variables, images / 127.5 - 1, method="embed_images", mutable=["statistics"])[1]


@functools.partial(jax.jit, static_argnums=(0, 4))
def _judge(module: Discriminator, variables: Any, images: jax.Array, labels: jax.Array, choices: int) -> Any:
    def alone(image: jax.Array, label: jax.Array) -> tuple[jax.Array, jax.Array]:
        embedding = _apply(module, variables, image[None] / 127.5 - 1, method="embed_images")
        tried = jnp.arange(choices) if choices else jnp.maximum(label[None], 0)
        verdicts = jax.vmap(lambda one: _apply(module, variables, embedding, one[None], method="judge"))(tried)
        realness = (verdicts.score if verdicts.realness is None else verdicts.realness).reshape(len(tried), -1).mean(1)
        best = 0 if not choices else realness.argmax() if verdicts.logits is None else verdicts.logits[0].argmax()
        if verdicts.point is None:
            return embedding.ravel(), realness[best]
        point = verdicts.point[best].ravel()  # With patches, it has a unit vector for each.
        return point / jnp.linalg.norm(point), realness[best]

    return jax.vmap(alone)(images, labels)
