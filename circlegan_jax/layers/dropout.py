"""Dropout as CircleGAN and AM-GAN use it."""

import math

import jax
import jax.numpy as jnp


def dropout(key: jax.Array, x: jax.Array, rate: float) -> jax.Array:
    """Survivors are scaled by 1/sqrt(1 - rate), which keeps the mean square rather than the mean."""
    keep = _random_bits(key, x.shape) >= jnp.uint32(rate * 2**32)
    return jnp.where(keep, x / math.sqrt(1 - rate), 0)


def _random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A counter per sample, from a random start, through MurmurHash3's mixer: a tenth of Threefry's work."""
    starts = jax.random.bits(key, (shape[0],) + (1,) * (len(shape) - 1), jnp.uint32)
    counter = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32).reshape(shape[1:])
    bits = starts + counter * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
