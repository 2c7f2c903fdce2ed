"""Products, convolutions and x2 resampling as plain functions, which every backend's forms are made of."""

from typing import Literal

import jax
import jax.numpy as jnp

Resample = Literal["same", "up", "down"]
Padding = tuple[int, int]  # zeros before and after


def precision_of(x: jax.Array) -> jax.lax.Precision | None:
    """Accelerators round the inputs of float32 products unless told not to."""
    return jax.lax.Precision.HIGHEST if x.dtype == jnp.float32 else None


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return jnp.matmul(x, matrix.astype(x.dtype), precision=precision_of(x))


def convolve(
    x: jax.Array, kernel: jax.Array, rows: Padding, columns: Padding | None = None, stride: int = 1
) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride, stride),
        padding=(rows, columns or rows),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision_of(x),
    )


def adjoint(kernel: jax.Array) -> jax.Array:
    """The kernel of the transposed convolution: turned half round, with inputs and outputs swapped."""
    return kernel[::-1, ::-1].swapaxes(2, 3)


def is_window(shape: tuple[int, ...]) -> bool:
    """Whether a weight is a convolution's kernel of more than one pixel."""
    return len(shape) == 4 and shape[0] == shape[1] > 1


def to_rows(kernel: jax.Array) -> jax.Array:
    """A row for each output channel, which is how cuDNN wants a kernel to lie in memory."""
    return kernel.transpose(3, 0, 1, 2).reshape(kernel.shape[3], -1)


def from_rows(rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return rows.reshape(shape[3], *shape[:3]).transpose(1, 2, 3, 0)


def pad(x: jax.Array, padding: Padding = (1, 1)) -> jax.Array:
    return jnp.pad(x, ((0, 0), padding, padding, (0, 0)))


def box(x: jax.Array) -> jax.Array:
    """The sum of every 2x2 window."""
    return x[:, 1:, 1:] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, :-1, :-1]


def widen(kernel: jax.Array) -> jax.Array:
    """The 4x4 kernel that equals a 3x3 kernel combined with a 2x2 box of ones."""
    return box(pad(kernel.transpose(3, 0, 1, 2))).transpose(1, 2, 3, 0)


def upsample(x: jax.Array) -> jax.Array:
    """Nearest neighbour, x2."""
    n, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (n, h, 2, w, 2, c)).reshape(n, 2 * h, 2 * w, c)


def pool(x: jax.Array) -> jax.Array:
    """The mean of each 2x2 cell."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).mean((2, 4))
