"""softmax(query key^T) value in three forms. Logits are unscaled, and all arrays are (n, positions, channels)."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from circlegan_jax.layers.convolutions import precision_of

Arrays = Sequence[jax.Array]


def whole(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Holds the whole matrix of logits."""
    return _product(jax.nn.softmax(_logits(query, key)).astype(value.dtype), value).astype(value.dtype)


def suits_cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> bool:
    return max(query.shape[-1], value.shape[-1]) <= 128 and query.shape[1] % 64 == 0 and key.shape[1] % 64 == 0


def by_cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    width = -(-max(query.shape[-1], value.shape[-1]) // 8) * 8  # one for all three; channels of zeros change no logit
    heads = [jnp.pad(x, ((0, 0), (0, 0), (0, width - x.shape[-1])))[:, :, None] for x in (query, key, value)]
    return jax.nn.dot_product_attention(*heads, scale=1, implementation="cudnn")[:, :, 0, : value.shape[-1]]


def in_blocks(query: jax.Array, key: jax.Array, value: jax.Array, rows: int) -> jax.Array:
    """Holds the logits of `rows` queries at a time, and makes them again for the gradient (Dao et al., 2022)."""
    n, positions, _ = query.shape
    blocks = jnp.pad(query, ((0, 0), (0, -positions % rows), (0, 0))).reshape(n, -1, rows, query.shape[-1])
    mixed = _attend_blocks(blocks.swapaxes(0, 1), key, value)
    return jax.lax.collapse(mixed.swapaxes(0, 1), 1, 3)[:, :positions]


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=precision_of(left), preferred_element_type=jnp.float32)


def _logits(query: jax.Array, key: jax.Array) -> jax.Array:
    if query.shape[-1] > 2:
        return _product(query, key.mT)
    # So short a product is quicker as a sum, which fuses with what follows.
    terms = (query[:, :, None, i].astype(jnp.float32) * key[:, None, :, i] for i in range(query.shape[-1]))
    return functools.reduce(jnp.add, terms)


def _forward(queries: jax.Array, key: jax.Array, value: jax.Array) -> tuple[jax.Array, Arrays]:
    value_and_one = jnp.pad(value, ((0, 0), (0, 0), (0, 1)), constant_values=1)  # The ones sum the weights.

    def block(query: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = _logits(query, key)
        peak = jax.lax.stop_gradient(logits).max(-1, keepdims=True)
        sums = _product(jnp.exp(logits - peak).astype(value.dtype), value_and_one)
        return (sums[..., :-1] / sums[..., -1:]).astype(value.dtype), peak + jnp.log(sums[..., -1:])

    mixed, log_totals = jax.lax.map(jax.checkpoint(block), queries)
    return mixed, (queries, key, value, mixed, log_totals)


def _backward(saved: Arrays, d_mixed: jax.Array) -> tuple[jax.Array, ...]:
    queries, key, value, mixed, log_totals = saved
    expected = (mixed.astype(jnp.float32) * d_mixed).sum(-1, keepdims=True)  # of d_weights, under the weights

    def block(sums: Arrays, rows: Arrays) -> tuple[Arrays, jax.Array]:
        query, d_mixed, log_total, expected = rows
        weights = jnp.exp(_logits(query, key) - log_total)
        d_logits = (weights * (_product(d_mixed, value.mT) - expected)).astype(key.dtype)
        d_key, d_value = _product(query.mT, d_logits), _product(d_mixed.mT, weights.astype(value.dtype))
        return (sums[0] + d_key, sums[1] + d_value), _product(d_logits, key).astype(query.dtype)

    zeros = jnp.zeros_like(key.mT, jnp.float32), jnp.zeros_like(value.mT, jnp.float32)
    (d_key, d_value), d_queries = jax.lax.scan(jax.checkpoint(block), zeros, (queries, d_mixed, log_totals, expected))
    return d_queries, d_key.mT.astype(key.dtype), d_value.mT.astype(value.dtype)


_attend_blocks = jax.custom_vjp(lambda queries, key, value: _forward(queries, key, value)[0])
_attend_blocks.defvjp(_forward, _backward)
