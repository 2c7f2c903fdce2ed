"""3x3 convolutions fused with x2 resampling, at 4/9 of the plain form's work.

The identities are exact. Their kernels are sums of shifted copies of the 3x3 kernel, so the parameters are the paper's.
"""

from typing import Literal

import jax
import jax.numpy as jnp

Resample = Literal["same", "up", "down"]


def precision_of(x: jax.Array) -> jax.lax.Precision | None:
    """Accelerators round the inputs of float32 products unless told not to."""
    return jax.lax.Precision.HIGHEST if x.dtype == jnp.float32 else None


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return jnp.matmul(x, matrix.astype(x.dtype), precision=precision_of(x))


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    rows: tuple[int, int],
    columns: tuple[int, int] | None = None,
    stride: int = 1,
    spread: int = 1,
) -> jax.Array:
    """`rows` and `columns` are the zero padding. `spread=2` puts zeros between pixels: a transposed convolution."""
    return jax.lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride, stride),
        padding=(rows, columns or rows),
        lhs_dilation=(spread, spread),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision_of(x),
    )


def upsample(x: jax.Array) -> jax.Array:
    """Nearest neighbour, x2."""
    n, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (n, h, 2, w, 2, c)).reshape(n, 2 * h, 2 * w, c)


def pool(x: jax.Array) -> jax.Array:
    """The mean of each 2x2 cell."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).mean((2, 4))


def widen(kernel: jax.Array) -> jax.Array:
    """The 4x4 kernel that equals a 3x3 kernel combined with a 2x2 box of ones."""
    padded = jnp.pad(kernel, ((1, 1), (1, 1), (0, 0), (0, 0)))
    return padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]


def conv3x3(x: jax.Array, kernel: jax.Array, resample: Resample) -> jax.Array:
    """conv(x), conv(upsample(x)) or pool(conv(x)), zero-padded."""
    if resample == "up":  # Each of the four output phases meets a 2x2 part of the kernel, on the small map.
        return convolve(x, widen(kernel), (2, 2), spread=2)
    if resample == "down":
        return convolve(x, widen(kernel) / 4, (1, 1), stride=2)
    return convolve(x, kernel, (1, 1))
