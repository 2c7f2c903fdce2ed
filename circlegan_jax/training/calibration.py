"""Fills in what a discriminator's frozen part takes from outside: pretrained weights, and statistics of the data."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.networks.codes import LEAST_MEMBERS, fitted_prior
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import forecasting
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.state import Player, State

BATCH = 32
LEAST_IMAGES, PER_CLASS = 4096, 64


def calibrated(state: State, gan: GAN, dataset: Dataset, known: dict[str, Any]) -> State:
    """`known` has the frozen variables of the observer that the run is fine-tuned from, if any."""
    settings, classes = gan.settings, gan.setup.num_classes
    labels = dataset.labels if classes else np.zeros(len(dataset), np.int32)
    rows = _rows(labels, classes, settings.seed)
    mirrored = settings.data.flip & (np.arange(len(rows) + BATCH) % 2 == 1)[:, None, None, None]

    def batch(start: int) -> np.ndarray:
        images = dataset.read(np.resize(rows[start : start + BATCH], BATCH))[0]
        return np.where(mirrored[start : start + BATCH], images[:, :, ::-1], images)

    starts = range(0, len(rows), BATCH)
    batches = forecasting(map(batch, starts), "Measuring the data", len(starts))
    frozen, codes = settings.observing.calibrated(gan.setup, batches, known)
    codes, family, of_g = codes[: len(rows)], settings.generator.network, {}
    if family.code_size:
        of_g = {"prior": fitted_prior(codes, labels[rows], family, classes)}
    if jax.process_count() > 1:  # Hosts may round differently.
        frozen, of_g = multihost_utils.broadcast_one_to_all((frozen, of_g))
    return dataclasses.replace(
        state,
        generator=_with_frozen(state.generator, of_g),
        discriminator=_with_frozen(state.discriminator, {"observer": frozen}),
    )


def _rows(labels: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """A random sample, topped up so that a rare class has enough of its own."""
    order = np.random.RandomState(seed).permutation(len(labels))
    is_rare = np.bincount(labels)[labels[order]] < LEAST_MEMBERS
    if is_rare.sum() < min(LEAST_MEMBERS, len(order)):  # The set's mean, less the other classes', would give them away.
        order = order[~is_rare]
    of_classes = (order[labels[order] == label][:PER_CLASS] for label in range(classes))
    return order[np.isin(order, np.concatenate([order[:LEAST_IMAGES], *of_classes]))]


def _with_frozen(player: Player, values: dict[str, Any]) -> Player:
    if not (old := player.buffers.get("frozen")):
        return player
    placed = {
        name: jax.tree.map(
            lambda like, value: meshes.place(np.asarray(value, like.dtype), like.sharding), old[name], new
        )
        for name, new in values.items()
        if name in old
    }
    return dataclasses.replace(player, buffers=player.buffers | {"frozen": old | placed})
