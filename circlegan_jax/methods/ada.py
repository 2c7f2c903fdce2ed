"""Adaptive augmentation (Karras et al., 2020). Each change is made with a probability that rises as D overfits."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from circlegan_jax.methods.augment import cutout
from circlegan_jax.methods.base import Regulariser, Update, Values
from circlegan_jax.support.schema import NonNegative, PositiveInt, ZeroToOne

CEILING = 0.8  # Past it, the changes show in the samples.


class Dice:
    """Draws for one image. Each is 0, which changes nothing, unless it falls within its probability."""

    def __init__(self, key: jax.Array) -> None:
        self.numbers: Iterator[jax.Array] = iter(jax.random.uniform(key, (40,), minval=1e-6))

    def draw(self, p: jax.Array, shaped: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return jnp.where(next(self.numbers) < p, shaped(next(self.numbers)), 0)

    def whole(self, p: jax.Array, count: int) -> jax.Array:
        return self.draw(p, lambda u: jnp.floor(count * u))

    def angle(self, p: jax.Array) -> jax.Array:
        return self.draw(p, lambda u: (2 * u - 1) * np.pi)

    def normal(self, p: jax.Array, deviation: float) -> jax.Array:
        return self.draw(p, lambda u: deviation * jax.scipy.special.ndtri(u))

    def pair(self, p: jax.Array, shaped: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return jnp.where(next(self.numbers) < p, shaped(jnp.stack(list(itertools.islice(self.numbers, 2)))), 0)


def _turned(points: jax.Array, angle: jax.Array) -> jax.Array:
    y, x = jnp.moveaxis(points, -1, 0)
    return jnp.stack([y * jnp.cos(angle) + x * jnp.sin(angle), x * jnp.cos(angle) - y * jnp.sin(angle)], -1)


def geometry(dice: Dice, image: jax.Array, p: jax.Array) -> jax.Array:
    """Follows each pixel back through the changes, last first, and reads the image once, bilinearly."""
    sides, either = np.array(image.shape[:2]), 1 - jnp.sqrt(1 - p)  # One or both of two turns happen with p.
    points = jnp.moveaxis(jnp.indices(image.shape[:2], jnp.float32), 0, -1) - (sides - 1) / 2
    points -= sides * dice.pair(p, lambda u: 0.125 * jax.scipy.special.ndtri(u))
    points = _turned(points, dice.angle(either)) * 2 ** (dice.normal(p, 0.2) * np.array([1, -1]))
    points = _turned(points, dice.angle(either)) * 2 ** dice.normal(p, 0.2)
    points -= jnp.round(sides * dice.pair(p, lambda u: (u - 0.5) / 4))
    points = _turned(points, dice.whole(p, 4) * np.pi / 2) * (1 - dice.whole(p, 2) * np.array([0, 2]))
    places = list(jnp.moveaxis(points + (sides - 1) / 2, -1, 0))
    return jax.vmap(lambda plane: map_coordinates(plane, places, 1, "mirror"), 2, 2)(image)


def colour(dice: Dice, image: jax.Array, p: jax.Array) -> jax.Array:
    """Brightness, contrast, a flip of the grey axis, a turn about it, and saturation. Alpha is left alone."""
    x = (image[..., :3] + dice.normal(p, 0.2)) * 2 ** dice.normal(p, 0.5)
    grey, angle = x.mean(2, keepdims=True), dice.angle(p)
    hue = (x - grey) * jnp.cos(angle) + (jnp.roll(x, 1, 2) - jnp.roll(x, -1, 2)) * jnp.sin(angle) / 3**0.5
    return jnp.concatenate([grey * (1 - 2 * dice.whole(p, 2)) + hue * 2 ** dice.normal(p, 1), image[..., 3:]], 2)


@dataclasses.dataclass(frozen=True)
class Adaptive(Regulariser, name="ada"):
    """The probability is `probability` plus what the controller has added. A `target` of 0 turns the controller off."""

    target: ZeroToOne = 0.6  # of the mean sign of the reals' scores
    images_to_full: PositiveInt = 500_000  # how many reals it would take to go from 0 to 1
    probability: ZeroToOne = 0.0
    colour_share: NonNegative = 1.0  # of that probability
    cutout_share: NonNegative = 0.0

    def initial_values(self) -> Values:
        return {"added": jnp.zeros(())}

    def next_values(self, update: Update) -> Values:
        """Scores count from midway between the reals' and the fakes', since a relativistic loss leaves 0 arbitrary."""
        assert update.on_real is not None
        real = update.on_real.score
        overfit = jnp.sign(real - (real.mean() + update.on_fake.score.mean()) / 2).mean()
        change = jnp.where(self.target > 0, jnp.sign(overfit - self.target) * len(real) / self.images_to_full, 0)
        return {"added": jnp.clip(update.values["added"] + change, 0, jnp.maximum(CEILING - self.probability, 0))}

    def augment(self, key: jax.Array, images: jax.Array, values: Values) -> jax.Array:
        p = self.probability + values["added"]

        def changed(key: jax.Array, image: jax.Array) -> jax.Array:
            dice, box_key = Dice(key), jax.random.fold_in(key, 1)
            image = colour(dice, geometry(dice, image, p), self.colour_share * p)
            return jnp.where(next(dice.numbers) < self.cutout_share * p, cutout(box_key, image[None])[0], image)

        return jax.vmap(changed)(jax.random.split(key, len(images)), images)
