"""Convolutions in the forms that XLA runs fastest on a CPU.

There a transposed convolution multiplies all its zeros, a kernel's gradient runs at a third of the speed of a matrix
product, and nothing uses Winograd's algorithm. So upsampling is split by phase, and the gradients are written out.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from circlegan_jax.layers import winograd
from circlegan_jax.layers.convolutions import Padding, adjoint, convolve, matmul, pad
from circlegan_jax.layers.strided import Pair, Strided

WIDE = 16  # With fewer channels, such as an image's, a convolution runs best as one matrix product.


@dataclasses.dataclass(frozen=True)
class ByPhases(Strided):
    def double(self, small: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        """Each of the four phases of the large map meets its own part of the kernel."""
        n, h, w, _ = small.shape

        def phase(taps: jax.Array) -> jax.Array:
            return convolve(small, adjoint(taps), (taps.shape[0] - 1, 1), (taps.shape[1] - 1, 1))

        rows = [jnp.stack([phase(kernel[i::2, j::2]) for j in (0, 1)], axis=3) for i in (0, 1)]
        padded = jnp.stack(rows, axis=2).reshape(n, 2 * h + 2, 2 * w + 2, -1)
        start, overhang = padding[0], len(kernel) - 2 - padding[1]
        return padded[:, start : 2 * h + overhang, start : 2 * w + overhang]

    def kernel_gradient(self, large: jax.Array, small: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        (_, h, w, _), padded, left, side = small.shape, pad(large, padding), _pixels(small).T, range(len(kernel))
        taps = [[left @ _pixels(padded[:, i : i + 2 * h : 2, j : j + 2 * w : 2]) for j in side] for i in side]
        return jnp.array(taps, kernel.dtype).swapaxes(2, 3)


@jax.custom_vjp
def conv3x3(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Zero-padded, at one resolution."""
    if kernel.shape[2] < WIDE:
        return matmul(_patches(x), _pixels(kernel))
    if kernel.shape[3] < WIDE:
        return _to_narrow(x, kernel)
    return winograd.conv3x3(x, kernel)


def _backward(saved: Pair, dy: jax.Array) -> Pair:
    x, kernel = saved
    return conv3x3(dy, adjoint(kernel)), _kernel_gradient(x, dy)


conv3x3.defvjp(lambda x, kernel: (conv3x3(x, kernel), (x, kernel)), _backward)


def _pixels(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])


def _patches(x: jax.Array) -> jax.Array:
    """Each pixel's 3x3 neighbourhood, as channels."""
    (_, h, w, _), padded = x.shape, pad(x)
    return jnp.concatenate([padded[:, i : i + h, j : j + w] for i in range(3) for j in range(3)], axis=-1)


def _to_narrow(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Multiplies by all nine taps at once, then shifts and adds the results."""
    n, h, w, c = x.shape
    taps = pad(matmul(x, kernel.transpose(2, 0, 1, 3).reshape(c, -1))).reshape(n, h + 2, w + 2, 3, 3, -1)
    return functools.reduce(jnp.add, (taps[:, i : i + h, j : j + w, i, j] for i in range(3) for j in range(3)))


def _kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    c = x.shape[-1]
    if c < WIDE:
        return (_pixels(_patches(x)).T @ _pixels(dy)).reshape(3, 3, c, -1).astype(jnp.float32)
    if dy.shape[-1] < WIDE:
        return adjoint(_kernel_gradient(dy, x))
    return winograd.kernel_gradient(x, dy)
