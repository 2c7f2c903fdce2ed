"""Inception v3 as a function of PyTorch-named weights: the 2015 network behind published FID, or torchvision's."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.layers.convolutions import convolve, matmul

Weights = Mapping[str, jax.Array]
SIZE = 299


def fold_norms(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """HWIO kernels and biases, with each batch norm folded into the conv before it."""
    weights = {"fc.kernel": state["fc.weight"].T, "fc.bias": state["fc.bias"]}
    for unit in (key.removesuffix(".conv.weight") for key in state if key.endswith(".conv.weight")):
        scale = state[f"{unit}.bn.weight"] / np.sqrt(state[f"{unit}.bn.running_var"].astype(np.float64) + 1e-3)
        weights[f"{unit}.kernel"] = state[f"{unit}.conv.weight"].transpose(2, 3, 1, 0) * scale
        weights[f"{unit}.bias"] = state[f"{unit}.bn.bias"] - state[f"{unit}.bn.running_mean"] * scale
    return {name: value.astype(np.float32) for name, value in weights.items() if not name.startswith("AuxLogits")}


def resize(images: jax.Array) -> jax.Array:
    """TensorFlow 1's bilinear resize: output pixel i samples position i * size / 299, with no half-pixel shift."""
    for axis in (2, 1):
        size = images.shape[axis]
        position = np.arange(SIZE, dtype=np.float32) * np.float32(size / SIZE)
        below = position.astype(np.int32)
        low, high = (jnp.take(images, at, axis) for at in (below, np.minimum(below + 1, size - 1)))
        images = low + (high - low) * (position - below).astype(np.float32).reshape(-1, *[1] * (3 - axis))
    return images


def _pool(x: jax.Array, combine: Callable, stride: int = 1) -> jax.Array:
    """Over 3x3 windows. The padding is zeros, which also serves a maximum, since x comes from a ReLU."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))) if stride == 1 else x
    x = functools.reduce(combine, (x[:, i : x.shape[1] - 2 + i : stride] for i in range(3)))
    return functools.reduce(combine, (x[:, :, i : x.shape[2] - 2 + i : stride] for i in range(3)))


def inception(weights: Weights, images: jax.Array, original: bool) -> tuple[jax.Array, jax.Array]:
    """The pool3 features and the logits of uint8 RGB images. `original` picks the 2015 network."""

    def unit(name: str, x: jax.Array, stride: int = 1, valid: bool = False) -> jax.Array:
        kernel = weights[f"{name}.kernel"]
        rows, columns = (0 if valid or stride > 1 else side // 2 for side in kernel.shape[:2])
        return jax.nn.relu(convolve(x, kernel, (rows, rows), (columns, columns), stride) + weights[f"{name}.bias"])

    def chain(name: str, x: jax.Array, length: int, last_stride: int = 1) -> jax.Array:
        for index in range(1, length + 1):
            x = unit(f"{name}_{index}", x, last_stride if index == length else 1)
        return x

    def fork(name: str, x: jax.Array) -> list[jax.Array]:
        return [unit(f"{name}a", x), unit(f"{name}b", x)]

    def mixed(block: str, x: jax.Array, *branches: jax.Array) -> jax.Array:
        if original and block == "Mixed_7c":
            pooled = _pool(x, jnp.maximum)
        else:  # The 2015 network leaves the padding out of the mean.
            pooled = _pool(x, jnp.add) / (_pool(jnp.ones((1, *x.shape[1:3], 1)), jnp.add) if original else 9)
        return jnp.concatenate([unit(f"{block}.branch1x1", x), *branches, unit(f"{block}.branch_pool", pooled)], -1)

    def reduced(x: jax.Array, *branches: jax.Array) -> jax.Array:
        return jnp.concatenate([*branches, _pool(x, jnp.maximum, 2)], -1)

    x = resize(images.astype(jnp.float32))
    x = (x - 128) / 128 if original else x / 127.5 - 1
    x = unit("Conv2d_2b_3x3", unit("Conv2d_2a_3x3", unit("Conv2d_1a_3x3", x, 2), valid=True))
    x = unit("Conv2d_4a_3x3", unit("Conv2d_3b_1x1", _pool(x, jnp.maximum, 2)), valid=True)
    x = _pool(x, jnp.maximum, 2)
    for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        x = mixed(block, x, chain(f"{block}.branch5x5", x, 2), chain(f"{block}.branch3x3dbl", x, 3))
    x = reduced(x, unit("Mixed_6a.branch3x3", x, 2), chain("Mixed_6a.branch3x3dbl", x, 3, 2))
    for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        x = mixed(block, x, chain(f"{block}.branch7x7", x, 3), chain(f"{block}.branch7x7dbl", x, 5))
    x = reduced(x, chain("Mixed_7a.branch3x3", x, 2, 2), chain("Mixed_7a.branch7x7x3", x, 4, 2))
    for block in ("Mixed_7b", "Mixed_7c"):
        single, double = chain(f"{block}.branch3x3", x, 1), chain(f"{block}.branch3x3dbl", x, 2)
        x = mixed(block, x, *fork(f"{block}.branch3x3_2", single), *fork(f"{block}.branch3x3dbl_3", double))
    features = x.mean((1, 2))
    # The published Inception Score leaves the last layer's bias out.
    return features, matmul(features, weights["fc.kernel"]) + (0 if original else weights["fc.bias"])
