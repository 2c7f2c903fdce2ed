"""Convolutions of stride 2 and their transposes, in the forms that XLA hands to cuDNN's own three routines.

Left to differentiate a transposed convolution, XLA writes its zeros out and convolves them. So the pair's gradients
are written here in terms of the pair, which keeps derivatives of every order on those routines.
"""

import dataclasses
import functools

import jax

from circlegan_jax.layers.convolutions import Padding, convolve, pad

Pair = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class Strided:
    """`padding` is that of the large map. In both directions, the kernel leads from the large map's channels."""

    def halve(self, large: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        return convolve(large, kernel, padding, stride=2)

    def double(self, small: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        """The transpose of `halve`."""
        n, *sides, _ = small.shape
        shape = (n, *(2 * (side - 1) + len(kernel) - sum(padding) for side in sides), kernel.shape[2])
        large = jax.ShapeDtypeStruct(shape, small.dtype)
        return jax.linear_transpose(lambda large: self.halve(large, kernel, padding), large)(small)[0]

    def kernel_gradient(self, large: jax.Array, small: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        if (lacking := len(kernel) + 1 - min(small.shape[1:3])) > 0:
            # XLA knows a kernel's gradient only by a map that is larger than the kernel.
            large, small = pad(large, (0, 2 * lacking)), pad(small, (0, lacking))
        return jax.linear_transpose(lambda kernel: self.halve(large, kernel, padding), kernel)(small)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def halve(forms: Strided, large: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    return forms.halve(large, kernel, padding)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def double(forms: Strided, small: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    return forms.double(small, kernel, padding)


def _halve_backward(forms: Strided, padding: Padding, saved: Pair, small: jax.Array) -> Pair:
    large, kernel = saved
    return double(forms, small, kernel, padding), forms.kernel_gradient(large, small, kernel, padding)


def _double_backward(forms: Strided, padding: Padding, saved: Pair, large: jax.Array) -> Pair:
    small, kernel = saved
    return halve(forms, large, kernel, padding), forms.kernel_gradient(large, small, kernel, padding)


halve.defvjp(lambda forms, x, kernel, padding: (halve(forms, x, kernel, padding), (x, kernel)), _halve_backward)
double.defvjp(lambda forms, x, kernel, padding: (double(forms, x, kernel, padding), (x, kernel)), _double_backward)
