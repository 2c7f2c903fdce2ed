"""Finds the latents and the classes that make given images. It descends on the difference in pixels."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from circlegan_jax.layers.convolutions import pool
from circlegan_jax.models.design import Design
from circlegan_jax.models.sampling import CHUNK, Model, padded
from circlegan_jax.networks.codes import reseated
from circlegan_jax.support.console import Forecast, progress

DRAWS = 2048  # random samples, of which the nearest are the starts
# Each round descends from so many starts for each image, for that share of the steps. The best go on to the next.
ROUNDS = ((16, 0.1), (4, 0.15), (4, 0.15), (1, 0.6))
RATE, NOISE = 0.15, 0.3
LONGEST = 1.3  # times the length of a typical latent


@dataclasses.dataclass(frozen=True)
class Projection:
    """What `Model.project` finds. `model.render(z, labels)` gives `images`."""

    z: np.ndarray
    labels: np.ndarray
    images: np.ndarray  # uint8 NHWC
    errors: np.ndarray  # each image's mean absolute difference from its target, on [-1, 1]


def project(model: Model, targets: np.ndarray, labels: np.ndarray | None, steps: int, seed: int) -> Projection:
    """With no `labels`, the classes compete as the starts do."""
    drawn = model.labels(DRAWS, None if labels is None else np.unique(labels))
    latents = model.latents(DRAWS, seed)
    gaps = _gaps(targets, model.render(latents, drawn))
    if labels is not None:
        gaps[labels[:, None] != drawn] = np.inf
    starts = np.stack([_varied(row, drawn, ROUNDS[0][0]) for row in gaps])
    z, found, rows = latents[starts], drawn[starts], np.arange(len(targets))[:, None]
    if labels is not None:
        found[:] = labels[:, None]

    variables, lengths = jax.device_put(model.variables), [max(round(share * steps), 1) for _, share in ROUNDS]
    total = sum(-(-len(targets) * count // CHUNK) * length for (count, _), length in zip(ROUNDS, lengths, strict=True))
    forecast, losses = Forecast("Projecting", total), np.zeros(found.shape)
    with progress(None, "Projecting", total=total, unit="step", delay=1) as bar:
        for (count, _), length in zip(ROUNDS, lengths, strict=True):
            best = losses.argsort(1, kind="stable")[:, :count]
            z, found, results = z[rows, best], found[rows, best], []
            if model.design.family.code_size and losses.any():
                z, found = _reseated(model, z, found, labels is None)
            chunks = (padded(x, CHUNK) for x in (np.concatenate(z), found.ravel(), rows.repeat(count)))
            for start, classes, which in zip(*chunks, strict=True):
                state, wanted = (start, optax.scale_by_adam().init(start)), jnp.asarray(targets[which])
                for step in range(length):
                    state, loss = _descend(model.design, variables, state, classes, wanted, step / length)
                    bar.update()
                    forecast.tick(loss)
                results.append(jax.device_get((state[0], loss)))
            z, losses = (np.concatenate(parts)[: found.size] for parts in zip(*results, strict=True))
            z, losses = z.reshape(*found.shape, -1), losses.reshape(found.shape)
    images = model.render(z[:, 0], found[:, 0])
    errors = np.abs(images.astype(np.float32) - targets).mean((1, 2, 3)) / 127.5
    return Projection(z[:, 0], found[:, 0], images, errors)


def _reseated(model: Model, z: np.ndarray, labels: np.ndarray, may_change: bool) -> tuple[np.ndarray, np.ndarray]:
    """No gradient moves a code to another Gaussian or class, so this does. The worst start gives way to that trial."""
    any_class = np.zeros(labels.shape, bool)
    if may_change and labels.shape[1] > 1:
        z[:, -1], labels[:, -1], any_class[:, -1] = z[:, 0], labels[:, 0], True
    moved = reseated(model.variables["frozen"]["prior"], np.concatenate(z), labels.ravel(), any_class.ravel())
    return moved[0].reshape(z.shape), moved[1].reshape(labels.shape)


def _gaps(targets: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Squared distances (targets, samples), less each target's own square."""
    a, b = (images.reshape(len(images), -1).astype(np.float32) - 128 for images in (targets, samples))
    return np.square(b).sum(1) - 2 * a @ b.T


def _varied(gaps: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The nearest draws. Up to half are each the nearest of a class, so that one class cannot take every start."""
    order = gaps.argsort()
    firsts = np.sort(np.unique(labels[order], return_index=True)[1])[: count // 2]
    firsts = firsts[np.isfinite(gaps[order[firsts]])]
    return order[np.concatenate([firsts, np.setdiff1d(np.arange(count), firsts)])[:count]]


def _distance(images: jax.Array, targets: jax.Array) -> jax.Array:
    """Over a pyramid, since the coarse levels show the way from far off."""
    gap, total = images - targets, jnp.zeros(len(images))
    while True:
        total += jnp.sqrt(jnp.square(gap).mean((1, 2, 3)) + 1e-8)
        if min(gap.shape[1:3]) <= 4 or gap.shape[1] % 2 or gap.shape[2] % 2:
            return total
        gap = pool(gap)


@functools.partial(jax.jit, static_argnums=0)
def _descend(design: Design, variables: Any, state: Any, labels: jax.Array, targets: jax.Array, done: float) -> Any:
    """A step of Adam. The rate and the noise on z both fall to 0 as `done` goes from 0 to 1."""
    z, adam = state

    def loss(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        losses = _distance(design.module.apply(variables, z, labels), targets / 127.5 - 1)  # type: ignore[arg-type]
        return losses.sum(), losses

    noise = NOISE * jnp.maximum(1 - 2 * done, 0) ** 2 * jax.random.normal(jax.random.key(adam.count), z.shape[1:])
    free = jnp.arange(z.shape[1]) >= bool(design.family.code_size)  # With codes, the first number picks a Gaussian.
    slopes, losses = jax.grad(loss, has_aux=True)(z + free * noise)
    directions, adam = optax.scale_by_adam(b2=0.99).update(slopes, adam)
    z = z - RATE * jnp.minimum(1, 2 * (1 - done)) * directions
    rms = jnp.sqrt(jnp.square(z).mean(1, keepdims=True))
    return (z * jnp.minimum(1, (LONGEST + z.shape[1] ** -0.5) / rms) ** free, adam), losses
