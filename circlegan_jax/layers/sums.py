"""A norm's sums over a feature map, taken in pairs. On a GPU a pair takes one launch where two sums take two."""

import functools

import jax

Axes = tuple[int, ...]
Pair = tuple[jax.Array, jax.Array]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def paired_sums(first: jax.Array, second: jax.Array, axes: Axes) -> Pair:
    return jax.lax.reduce((first, second), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), axes)


@paired_sums.defjvp
def _sums_of_tangents(axes: Axes, maps: Pair, tangents: Pair) -> tuple[Pair, Pair]:
    return paired_sums(*maps, axes), (tangents[0].sum(axes), tangents[1].sum(axes))
