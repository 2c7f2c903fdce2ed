"""The convolutions of convolutions.py, in the forms that XLA runs fastest on a CPU.

There a transposed convolution multiplies all its zeros, and a kernel's gradient runs at a third of the speed of a
matrix product. So upsampling is split by phase, and the gradients are written out.
"""

import functools

import jax
import jax.numpy as jnp

from circlegan_jax.layers import convolutions
from circlegan_jax.layers.convolutions import Resample, convolve


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv3x3(x: jax.Array, kernel: jax.Array, resample: Resample) -> jax.Array:
    """conv(x), conv(upsample(x)) or pool(conv(x)), zero-padded."""
    return _up(x, kernel) if resample == "up" else convolutions.conv3x3(x, kernel, resample)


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


def _kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    """Nine products over all pixels. Shifting x sideways and dy upwards takes six copies rather than ten."""
    _, h, w, _ = x.shape
    x, dy = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0))), jnp.pad(dy, ((0, 0), (1, 1), (0, 0), (0, 0)))
    columns = [_pixels(x[:, :, j : j + w]).T for j in range(3)]
    rows = [_pixels(dy[:, 2 - i : 2 - i + h]) for i in range(3)]
    return jnp.array([[column @ row for column in columns] for row in rows], jnp.float32)


def _strided_kernel_gradient(large: jax.Array, small: jax.Array) -> jax.Array:
    _, h, w, _ = large.shape
    boxed = _box(jnp.pad(large, ((0, 0), (1, 1), (1, 1), (0, 0))))
    left = _pixels(small).T
    taps = [[left @ _pixels(boxed[:, i : i + h : 2, j : j + w : 2]) for j in range(3)] for i in range(3)]
    return jnp.array(taps, jnp.float32).swapaxes(2, 3)
