"""Convolutions whose kernels never change, so that they can be laid out once in the form that runs fastest.

On a CPU every form is a matrix product, which XLA runs at twice the speed in bfloat16; its convolutions gain nothing
from that. Sums are float32. Only the maps get a gradient.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.layers.convolutions import adjoint, convolve
from circlegan_jax.layers.winograd import combine

Form = dict[str, jax.Array]

# Winograd's F(2x2, 3x3). Unlike larger tiles, it does not magnify bfloat16's rounding.
INPUTS = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
OUTPUTS = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def form_of(kernel: jax.Array, stride: int, on_cpu: bool, dtype: Any) -> Form:
    """What `frozen_conv` takes in place of a 1x1 or 3x3 kernel."""

    def tiled(kernel: jax.Array) -> jax.Array:
        return jnp.tensordot(np.kron(TAPS, TAPS), jax.lax.collapse(kernel, 0, 2), 1)

    if not on_cpu:
        form = {"kernel": kernel}
    elif len(kernel) == 3 and stride == 1:
        form = {"tiles": tiled(kernel), "tiles_back": tiled(adjoint(kernel))}
    else:
        form = {"matrix": (matrix := jax.lax.collapse(kernel, 0, 3)), "matrix_back": matrix.T}
    return {name: part.astype(dtype) for name, part in form.items()}


def frozen_conv(x: jax.Array, form: Form, stride: int) -> jax.Array:
    """Zero-padded, on NHWC maps with even sides."""
    form = jax.lax.stop_gradient(form)
    if "kernel" in form:
        border = len(form["kernel"]) // 2
        return convolve(x.astype(form["kernel"].dtype), form["kernel"], (border, border), stride=stride)
    if "tiles" in form:
        return _by_tiles(x, form["tiles"], form["tiles_back"])
    if len(form["matrix"]) == x.shape[-1]:
        return _by_matrix(to_cells(x, stride)[..., : x.shape[-1]], form["matrix"], form["matrix_back"])
    return _by_matrix(_windows(x), form["matrix"], form["matrix_back"])


def to_cells(x: jax.Array, side: int) -> jax.Array:
    """Each side x side cell of pixels becomes one pixel with all their channels."""
    n, h, w, c = x.shape
    return x.reshape(n, h // side, side, w // side, side, c).swapaxes(2, 3).reshape(n, h // side, w // side, -1)


def from_cells(x: jax.Array, side: int) -> jax.Array:
    """Undoes `to_cells`."""
    n, h, w, _ = x.shape
    return x.reshape(n, h, w, side, side, -1).swapaxes(2, 3).reshape(n, h * side, w * side, -1)


def shifted(x: jax.Array, down: int, across: int) -> jax.Array:
    """Moves a map by that many pixels, filling with zeros."""
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (down, -down, 0), (across, -across, 0), (0, 0, 0)])


def _product(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return jnp.matmul(x.astype(matrix.dtype), matrix, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _by_matrix(x: jax.Array, matrix: jax.Array, back: jax.Array) -> jax.Array:
    return _product(x.reshape(-1, x.shape[-1]), matrix).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _by_tiles(x: jax.Array, tiles: jax.Array, back: jax.Array) -> jax.Array:
    n, h, w, c = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + h % 2), (1, 1 + w % 2), (0, 0)))
    x = combine(INPUTS, [x[:, i : i + h : 2] for i in range(4)], axis=0)
    x = combine(INPUTS, [x[:, :, :, j : j + w : 2] for j in range(4)], axis=1)
    y = _product(x.reshape(16, -1, c), tiles).reshape(*x.shape[:-1], -1)
    y = combine(OUTPUTS, list(combine(OUTPUTS, list(y), axis=3)), axis=4)
    return y.reshape(n, h + h % 2, w + w % 2, -1)[:, :h, :w]


for _linear in (_by_matrix, _by_tiles):
    _linear.defvjp(
        lambda x, there, back, f=_linear: (f(x, there, back), (back, there)),
        lambda forms, dy, f=_linear: (f(dy, *forms), None, None),
    )


@jax.custom_vjp
def _windows(x: jax.Array) -> jax.Array:
    """The 3x3 neighbourhood of every second pixel, as channels."""
    (_, h, w, _), x = x.shape, jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)))
    return jnp.concatenate([x[:, i : i + h : 2, j : j + w : 2] for i in range(3) for j in range(3)], -1)


def _overlapped(_: None, windows: jax.Array) -> tuple[jax.Array]:
    """An even pixel is the middle of one window. An odd one ends that window and begins the next."""
    taps, sources = jnp.split(windows, 9, -1), ([(1, 0)], [(2, 0), (0, -1)])
    phases = [
        sum(shifted(taps[3 * i + j], down, across) for i, down in rows for j, across in columns)
        for rows in sources
        for columns in sources
    ]
    return (from_cells(jnp.concatenate(phases, -1), 2),)


_windows.defvjp(lambda x: (_windows(x), None), _overlapped)
