"""Nearest-neighbour measures. Distances are made a block of rows at a time, and never held whole."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import forecasting, progress
from circlegan_jax.support.pausing import pause

NEIGHBOURS = 5
BLOCK = 512  # rows per device
GROUP = 64  # distances


def _squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    products = jnp.einsum("ad,bd->ab", a, b, precision="highest")
    squares = jnp.square(a).sum(1)[:, None] + jnp.square(b).sum(1)
    distances = squares - 2 * products
    return jnp.where(distances > 1e-6 * squares, distances, 0)  # Below that it is rounding: the points are the same.


@jax.jit
def _radii(rows: jax.Array, everyone: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The squared distances to the k-th nearest other point, and to all up to it. The first is the point itself."""
    distances = _squared_distances(rows, everyone)
    # The k + 1 least distances lie in the k + 1 groups with the least minima, so one pass leaves few to sort.
    padding = max(-len(everyone) % GROUP, (NEIGHBOURS + 1) * GROUP - len(everyone))
    groups = jnp.pad(distances, ((0, 0), (0, padding)), constant_values=jnp.inf).reshape(len(rows), -1, GROUP)
    _, chosen = jax.lax.top_k(-groups.min(2), NEIGHBOURS + 1)
    candidates = jnp.take_along_axis(groups, chosen[:, :, None], 1).reshape(len(rows), -1)
    least = -jax.lax.top_k(-candidates, NEIGHBOURS + 1)[0]
    return least[:, -1], least


@jax.jit
def _balls(rows: jax.Array, others: jax.Array, radii: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How many of the others' balls hold each row, and its squared distance to the nearest of them."""
    distances = _squared_distances(rows, others)
    return (distances < radii).sum(1), distances.min(1)


def neighbour_metrics(real: np.ndarray, fake: np.ndarray) -> dict[str, float]:
    """Naeem et al. (2020)'s four, with k = 5 and open balls; `nearest`; and the share of balls that are empty."""
    mesh, centre = meshes.make_mesh(), real.mean(0)  # Centring keeps digits that float32 distances need.
    block = min(BLOCK, max(len(real), len(fake))) * mesh.size
    bar = progress(None, "Neighbours", total=2 * (len(real) + len(fake)), unit=" images", delay=1)

    def by_rows(function: Callable[..., Any], rows: np.ndarray, others: np.ndarray, *extras: np.ndarray) -> Any:
        shared, parts = meshes.place((others - centre, *extras), meshes.replicated(mesh)), []
        for start in range(0, len(rows), block):
            padded = np.resize(rows[start : start + block] - centre, (block, rows.shape[1]))
            outputs = function(meshes.place(padded, meshes.split(mesh)), *shared)
            parts.append(jax.device_get(jax.device_put(outputs, meshes.replicated(mesh))))
            bar.update(min(block, len(rows) - start))
            pause()
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(rows)], *parts)

    with bar:
        (real_radii, between_reals), (fake_radii, _) = by_rows(_radii, real, real), by_rows(_radii, fake, fake)
        in_real_balls, nearest_real = by_rows(_balls, fake, real, real_radii)
        in_fake_balls, nearest_fake = by_rows(_balls, real, fake, fake_radii)
    return {
        "precision": float((in_real_balls > 0).mean()),
        "recall": float((in_fake_balls > 0).mean()),
        "density": float(in_real_balls.mean() / NEIGHBOURS),
        "coverage": float((nearest_fake < real_radii).mean()),
        "nearest": copying_ratio(np.sqrt(nearest_real), np.sqrt(between_reals)),
        "with_no_radius": float((np.concatenate([real_radii, fake_radii]) == 0).mean()),
    }


def copying_ratio(to_reals: np.ndarray, between_reals: np.ndarray) -> float:
    """Samples' median distance to the nearest real, over that of reals to the nearest that is no duplicate of theirs.

    `between_reals` has a row of each real's least distances.
    """
    apart = np.where(between_reals > 1e-3 * between_reals.max(), between_reals, np.inf).min(1)
    return float(np.median(to_reals) / np.median(apart[apart < np.inf])) if apart.min() < np.inf else float("nan")


def nearest_images(images: np.ndarray, dataset: Dataset, count: int, mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the `count` nearest rows by pixels, and their root-mean-square differences out of 255."""
    views = [images, images[:, :, ::-1]] if mirrored else [images]
    queries = np.stack(views).reshape(len(views), len(images), -1).astype(np.float64)
    rows, best = np.empty((len(images), 0), int), np.empty((len(images), 0))
    chunks = forecasting(dataset.chunks(256), "Searching", -(-len(dataset) // 256))
    for index, (chunk, _) in enumerate(chunks):
        flat = chunk.reshape(len(chunk), -1).astype(np.float64)
        squares = (np.square(queries).sum(2)[..., None] + np.square(flat).sum(1) - 2 * queries @ flat.T).min(0)
        rows = np.hstack([rows, np.broadcast_to(256 * index + np.arange(len(chunk)), squares.shape)])
        best = np.hstack([best, squares])
        order = best.argsort(1, kind="stable")[:, :count]
        rows, best = np.take_along_axis(rows, order, 1), np.take_along_axis(best, order, 1)
    return rows, np.sqrt(best / queries.shape[2])
