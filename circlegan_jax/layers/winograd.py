"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

A 4x4 tile of outputs takes 36 products of channel matrices rather than 144. In one dimension, a tile is
OUTPUTS.T @ ((INPUTS @ six inputs) * (TAPS @ kernel)).
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

TILE = 4
POINTS = (0, 1, -1, 0.5, -2)  # These round less than the usual 2 and -2 (Barabasz et al., 2020).


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at POINTS and at infinity."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


INPUTS, TAPS, OUTPUTS = np.linalg.inv(_evaluation(TILE + 2)).T.round(12), _evaluation(3), _evaluation(TILE)


def conv3x3(x: jax.Array, kernel: jax.Array) -> jax.Array:
    n, h, w, c = x.shape
    products = _tiles(x, INPUTS) @ _mix(TAPS, kernel.reshape(9, c, -1))
    tiles = _mix(OUTPUTS.T, products).reshape(TILE, TILE, n, _tile_count(h), _tile_count(w), -1)
    y = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(n, TILE * _tile_count(h), TILE * _tile_count(w), -1)
    return y[:, :h, :w].astype(x.dtype)


def kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    return _mix(TAPS.T, _tiles(x, INPUTS).mT @ _tiles(dy, OUTPUTS)).reshape(3, 3, x.shape[-1], -1)


def _tile_count(side: int) -> int:
    return -(-side // TILE)


def _mix(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies the matrix along both sides of a square that is flattened into x's first axis."""
    return jnp.tensordot(jnp.asarray(np.kron(matrix, matrix), jnp.float32), x, 1)


def combine(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """matrix @ parts, stacked along a new axis. As sums, it fuses with the slicing that makes the parts."""
    rows = ([float(weight) * part for weight, part in zip(row, parts, strict=True) if weight] for row in matrix)
    return jnp.stack([functools.reduce(jnp.add, terms) for terms in rows], axis)


def _tiles(x: jax.Array, matrix: np.ndarray) -> jax.Array:
    """Cuts x into tiles, with a border if the matrix takes one, and transforms each: (36, tiles, channels)."""
    (_, h, w, c), size = x.shape, matrix.shape[1]
    border = (size - TILE) // 2
    x = x.astype(jnp.float32)  # The transforms would magnify bfloat16's rounding.
    x = jnp.pad(x, ((0, 0), (border, border + -h % TILE), (border, border + -w % TILE), (0, 0)))
    x = combine(matrix, [x[:, i : i + h : TILE] for i in range(size)], axis=0)
    x = combine(matrix, [x[:, :, :, j : j + w : TILE] for j in range(size)], axis=1)
    return x.reshape(len(matrix) ** 2, -1, c)
