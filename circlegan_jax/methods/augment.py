"""DiffAugment (Zhao et al., 2020): differentiable changes, drawn per image, to everything that D sees."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from circlegan_jax.methods.base import Regulariser, Values

Augmentation = Literal["color", "translation", "cutout"]


def color(key: jax.Array, images: jax.Array) -> jax.Array:
    brightness, saturation, contrast = jax.random.uniform(key, (3, len(images), 1, 1, 1))
    images = images + (brightness - 0.5)
    grey = images.mean(3, keepdims=True)
    images = grey + (images - grey) * (2 * saturation)
    level = images.mean((1, 2, 3), keepdims=True)
    return level + (images - level) * (contrast + 0.5)


def translation(key: jax.Array, images: jax.Array, reach: int = 0) -> jax.Array:
    """Shifts by up to `reach` pixels, or an eighth of the side, filling with zeros."""
    reach = reach or (images.shape[1] + 4) // 8
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * reach + 1)
    padded = jnp.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)))
    return jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), images.shape[1:]))(padded, corners)


def cutout(key: jax.Array, images: jax.Array) -> jax.Array:
    """Zeroes a box of half the side, which may hang over the edge."""
    size = images.shape[1]
    side = (size + 1) // 2
    starts = jax.random.randint(key, (2, len(images), 1), 0, size + 1 - side % 2) - side // 2
    rows, columns = (starts <= jnp.arange(size)) & (jnp.arange(size) < starts + side)
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], 0, images)


@dataclasses.dataclass(frozen=True)
class DiffAugment(Regulariser):
    """What the config's `augment` turns on."""

    policy: tuple[Augmentation, ...]
    name, stream = "diff_augment", 0

    def augment(self, key: jax.Array, images: jax.Array, values: Values) -> jax.Array:
        for index, change in enumerate((color, translation, cutout)):
            if change.__name__ in self.policy:
                images = change(jax.random.fold_in(key, index), images)
        return images
