"""DiffAugment (Zhao et al., 2020): differentiable changes, drawn per image, to everything that D sees."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.methods.base import Regulariser, Values

Augmentation = Literal["color", "translation", "cutout"]


def color(key: jax.Array, images: jax.Array) -> jax.Array:
    if images.shape[3] == 4:  # Alpha is no colour.
        return jnp.concatenate([color(key, images[..., :3]), images[..., 3:]], 3)
    brightness, saturation, contrast = jax.random.uniform(key, (3, len(images), 1, 1, 1))
    images = images + (brightness - 0.5)
    grey = images.mean(3, keepdims=True)
    images = grey + (images - grey) * (2 * saturation)
    level = images.mean((1, 2, 3), keepdims=True)
    return level + (images - level) * (contrast + 0.5)


def translation(key: jax.Array, images: jax.Array, reach: int = 0) -> jax.Array:
    """Shifts by up to `reach` pixels, or an eighth of each side, filling with zeros."""
    down, across = (reach or (side + 4) // 8 for side in images.shape[1:3])
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * np.array([down, across]) + 1)
    padded = jnp.pad(images, ((0, 0), (down, down), (across, across), (0, 0)))
    return jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), images.shape[1:]))(padded, corners)


def cutout(key: jax.Array, images: jax.Array) -> jax.Array:
    """Zeroes a box of half of each side, which may hang over the edge."""
    sizes = np.reshape(images.shape[1:3], (2, 1, 1))
    sides = (sizes + 1) // 2
    starts = jax.random.randint(key, (2, len(images), 1), 0, sizes + 1 - sides % 2) - sides // 2
    covered = (starts <= jnp.arange(sizes.max())) & (jnp.arange(sizes.max()) < starts + sides)
    rows, columns = covered[0, :, : images.shape[1]], covered[1, :, : images.shape[2]]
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
