"""The convolutions of convolutions.py, in the forms that XLA runs fastest on a CPU.

There a transposed convolution multiplies all its zeros, a kernel's gradient runs at a third of the speed of a matrix
product, and nothing uses Winograd's algorithm. So upsampling is split by phase, and the gradients are written out.
"""

import functools

import jax
import jax.numpy as jnp

from circlegan_jax.layers import winograd
from circlegan_jax.layers.convolutions import Resample, convolve, matmul

WIDE = 16  # With fewer channels, such as an image's, a convolution runs best as one matrix product.


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv3x3(x: jax.Array, kernel: jax.Array, resample: Resample) -> jax.Array:
    """conv(x), conv(upsample(x)) or pool(conv(x)), zero-padded."""
    if resample == "up":
        return _up(x, kernel)
    if resample == "down":  # Pooling is a 2x2 box, then a stride. With the box first, a small pixel takes 9 products.
        return convolve(_box(_pad(x)), kernel / 4, (0, 0), stride=2)
    if kernel.shape[2] < WIDE:
        return matmul(_patches(x), _pixels(kernel))
    if kernel.shape[3] < WIDE:
        return _to_narrow(x, kernel)
    return winograd.conv3x3(x, kernel)


def _forward(x: jax.Array, kernel: jax.Array, resample: Resample) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return conv3x3(x, kernel, resample), (x, kernel)


def _backward(resample: Resample, saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    # `upsample` and 4 * `pool` are each other's transposes.
    if resample == "up":
        return conv3x3(dy, 4 * _adjoint(kernel), "down"), _adjoint(_strided_kernel_gradient(dy, x))
    if resample == "down":
        return conv3x3(dy, _adjoint(kernel) / 4, "up"), _strided_kernel_gradient(x, dy) / 4
    return conv3x3(dy, _adjoint(kernel), "same"), _kernel_gradient(x, dy)


conv3x3.defvjp(_forward, _backward)


def _adjoint(kernel: jax.Array) -> jax.Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _box(x: jax.Array) -> jax.Array:
    """The sum of every 2x2 window."""
    return x[:, 1:, 1:] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, :-1, :-1]


def _up(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Upsampling is spreading with zeros, then a 2x2 box. The box goes last, leaving 9 products per small pixel."""
    n, h, w, _ = x.shape
    phases = [[convolve(x, kernel[i::2, j::2], (1 - i, 1), (1 - j, 1)) for j in (0, 1)] for i in (0, 1)]
    spread = jnp.stack([jnp.stack(row, axis=3) for row in phases], axis=2)
    return _box(spread.reshape(n, 2 * h + 2, 2 * w + 2, -1)[:, :-1, :-1])


def _pixels(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])


def _pad(x: jax.Array) -> jax.Array:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))


def _patches(x: jax.Array) -> jax.Array:
    """Each pixel's 3x3 neighbourhood, as channels."""
    (_, h, w, _), padded = x.shape, _pad(x)
    return jnp.concatenate([padded[:, i : i + h, j : j + w] for i in range(3) for j in range(3)], axis=-1)


def _to_narrow(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Multiplies by all nine taps at once, then shifts and adds the results."""
    n, h, w, c = x.shape
    taps = _pad(matmul(x, kernel.transpose(2, 0, 1, 3).reshape(c, -1))).reshape(n, h + 2, w + 2, 3, 3, -1)
    return functools.reduce(jnp.add, (taps[:, i : i + h, j : j + w, i, j] for i in range(3) for j in range(3)))


def _kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    c = x.shape[-1]
    if c < WIDE:
        return (_pixels(_patches(x)).T @ _pixels(dy)).reshape(3, 3, c, -1).astype(jnp.float32)
    if dy.shape[-1] < WIDE:
        return _adjoint(_kernel_gradient(dy, x))
    return winograd.kernel_gradient(x, dy)


def _strided_kernel_gradient(large: jax.Array, small: jax.Array) -> jax.Array:
    _, h, w, _ = large.shape
    boxed = _box(_pad(large))
    left = _pixels(small).T
    taps = [[left @ _pixels(boxed[:, i : i + h : 2, j : j + w : 2]) for j in range(3)] for i in range(3)]
    return jnp.array(taps, jnp.float32).swapaxes(2, 3)
