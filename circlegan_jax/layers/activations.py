"""ReLU, alone and after a norm's scale and shift, in forms that make the fewest passes over a feature map."""

import functools

import jax
import jax.numpy as jnp

from circlegan_jax.layers.sums import Pair, paired_sums


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def activate(x: jax.Array, leak: float = 0) -> jax.Array:
    """ReLU, or LeakyReLU with that slope."""
    return jnp.where(x > 0, x, leak * x) if leak else jnp.maximum(x, 0)


@activate.defjvp
def _slope_from_output(leak: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Pair:
    """Nothing then needs x, so cuDNN can apply the ReLU inside the convolution before it."""
    y, (tangent,) = activate(*primals, leak), tangents
    # XLA would turn max(x, 0) > 0 back into x > 0.
    return y, jnp.where(y > 0, tangent, leak * tangent) if leak else jnp.where(y != 0, tangent, 0)


def _affine(x: jax.Array, scale: jax.Array, shift: jax.Array) -> jax.Array:
    return x * scale[..., None, None, :] + shift[..., None, None, :]


def modulate(x: jax.Array, scale: jax.Array, shift: jax.Array, leak: float) -> jax.Array:
    """A scale, a shift and the ReLU. The first two are float32, for each channel (c,) or each image too (n, c)."""
    z = _affine(x, scale, shift).astype(x.dtype)
    return jax.nn.leaky_relu(z, leak) if leak else jax.nn.relu(z)


def _modulate_backward(leak: float, saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, scale, shift = saved
    scale, shift = jax.lax.optimization_barrier((scale, shift))  # Otherwise the forward pass writes a mask for this.
    z, dy = _affine(x, scale, shift), dy.astype(jnp.float32)
    leaked = leak * dy if leak else 0
    # One value in two spellings. Given one, XLA writes it out for both passes to read.
    for_sums, for_x = jnp.where(z > 0, dy, leaked), jnp.where(z <= 0, leaked, dy)
    axes = (0, 1, 2) if scale.ndim == 1 else (1, 2)
    return (for_x * scale[..., None, None, :]).astype(x.dtype), *paired_sums(for_sums * x, for_sums, axes)


modulate_in_two_passes = jax.custom_vjp(modulate, nondiff_argnums=(3,))
modulate_in_two_passes.defvjp(lambda *args: (modulate(*args), args[:3]), _modulate_backward)
