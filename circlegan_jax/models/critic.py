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

STANDING_IMAGES = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Critic:
    module: Discriminator
    variables: dict[str, Any]
    classes: int

    @classmethod
    def of(cls, model: Model, variables: dict[str, Any]) -> "Critic":
        """Batch norms take their statistics from the model's own samples, so that no data is needed."""
        settings, setup = Settings.from_dict(model.config), model.design.setup
        module, variables = settings.discriminator_module(setup), jax.device_put(variables)
        if settings.discriminator.network.mixes_images:
            variables |= _statistics(module, variables, model.sample(STANDING_IMAGES))
        return cls(module, variables, setup.num_classes)

    def __call__(self, images: np.ndarray, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each image's embedding and its realness. With no labels, D picks each image's class."""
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
