"""SAGAN's self-attention (Zhang et al., 2019), and the residual block that serves as its control."""

from typing import Literal

import flax.linen as nn
import jax

from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Conv1x1

AttentionKind = Literal["pooled", "full", "residual"]


def _max_pool(x: jax.Array) -> jax.Array:
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))


class Attention(nn.Module):
    """x + gamma * branch(x), with gamma starting at 0.

    "pooled" is the official layer: keys and values are max-pooled, and values are C/2 wide with a conv back to C.
    "full" is the layer of the paper's equations: nothing is pooled, and values are C wide.
    "residual" has no attention, and the 5C^2/4 + 1 parameters of "pooled".
    """

    kind: AttentionKind
    style: LayerStyle

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gamma = self.param("gamma", nn.initializers.zeros, ())
        self.sow("metrics", "gamma", gamma)
        channels = x.shape[-1]
        if self.kind == "residual":
            branch = self.conv("out", nn.relu(self.conv("hidden", x, 5 * channels // 8)), channels)
        elif self.kind == "pooled":
            branch = self.conv("out", self.mix(x, channels // 2), channels)
        else:
            branch = self.mix(x, channels)
        return x + (gamma * branch).astype(x.dtype)  # gamma's gradient is then a float32 sum

    def mix(self, x: jax.Array, value_width: int) -> jax.Array:
        query, key = (self.conv(name, x, x.shape[-1] // 8) for name in ("query", "key"))
        value = self.conv("value", x, value_width)
        if self.kind == "pooled":
            key, value = _max_pool(key), _max_pool(value)
        self.sow("attention", "query_and_key", (query, key))  # for attention maps
        query, key, value = (jax.lax.collapse(part, 1, 3) for part in (query, key, value))
        return self.style.backend.attend(query, key, value).reshape(*x.shape[:3], value.shape[-1])

    def conv(self, name: str, x: jax.Array, features: int) -> jax.Array:
        full = self.kind == "full"
        style = self.style.linear().plain() if full else self.style.linear()
        return Conv1x1(max(features, 1), style, use_bias=full, name=name)(x)
