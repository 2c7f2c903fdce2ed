"""How kernels start and how they are normalised.

Flax's own wrappers store the normalised kernel, which changes Adam's effective step against the papers, and hide it
from the fused convolutions. So both norms are plain functions of a kernel here.
"""

import dataclasses
import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers

from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.convolutions import from_rows, is_window, matmul, to_rows

KernelNorm = Literal["weight", "spectral", "none"]
Init = Literal["small_uniform", "glorot", "glorot_relu", "glorot_normal", "orthogonal", "normal", "fan_in", "lecun"]

INITIALIZERS: dict[Init, initializers.Initializer] = {
    "small_uniform": lambda key, shape: math.sqrt(3) * jax.random.uniform(key, shape, minval=-0.01, maxval=0.01),  # type: ignore[dict-item]
    "glorot": initializers.glorot_uniform(),
    "glorot_relu": initializers.variance_scaling(2, "fan_avg", "uniform"),
    "glorot_normal": initializers.glorot_normal(),
    "orthogonal": initializers.orthogonal(),
    "normal": initializers.normal(0.02),
    "fan_in": initializers.variance_scaling(1 / 3, "fan_in", "uniform"),  # PyTorch's default
    "lecun": initializers.variance_scaling(1, "fan_in", "uniform"),
}


@dataclasses.dataclass(frozen=True)
class LayerStyle:
    """What all the layers of a network share: how kernels are normalised, how they start, and the hardware."""

    kernel_norm: KernelNorm = "weight"
    init: Init = "small_uniform"
    backend: Backend = dataclasses.field(default_factory=Backend)

    def linear(self) -> "LayerStyle":
        """For a layer outside the blocks' main paths, which has no ReLU's gain to make up for."""
        return dataclasses.replace(self, init="glorot") if self.init == "glorot_relu" else self

    def plain(self) -> "LayerStyle":
        """With no kernel norm."""
        return dataclasses.replace(self, kernel_norm="none")

    def float32(self) -> "LayerStyle":
        """With float32 outputs, whatever the network's precision."""
        return dataclasses.replace(self, backend=dataclasses.replace(self.backend, dtype=jnp.float32))


def weight_norm(direction: jax.Array, gain: jax.Array, axis: int = -1) -> jax.Array:
    """gain * direction / |direction|, per output channel (Salimans and Kingma, 2016). `axis` has those channels."""
    others = tuple(index for index in range(direction.ndim) if index != axis % direction.ndim)
    square = jnp.square(direction).sum(others)
    return direction * jnp.expand_dims(gain * jax.lax.rsqrt(jnp.maximum(square, 1e-12)), others)


def spectral_norm(kernel: jax.Array, u: jax.Array, axis: int = -1) -> tuple[jax.Array, jax.Array]:
    """kernel / sigma after one power iteration from u, and the next u (Miyato et al., 2018)."""

    def unit(vector: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(vector / (jnp.linalg.norm(vector) + 1e-12))

    matrix = jnp.moveaxis(kernel, axis, -1).reshape(-1, len(u))
    projected = matmul(unit(matmul(matrix, u)), matrix)
    next_u = unit(projected)
    sigma = matmul(projected, next_u)
    # A zero kernel would leave u at zero for ever.
    return kernel / jnp.where(sigma > 0, sigma, 1), jnp.where(sigma > 0, next_u, u)


def make_kernel(module: nn.Module, style: LayerStyle, shape: tuple[int, ...], gain: float = 1) -> jax.Array:
    """Declares a kernel's variables in `module` and returns it normalised. Output channels come last."""
    kernel = module.param("direction" if style.kernel_norm == "weight" else "kernel", INITIALIZERS[style.init], shape)
    in_rows = style.backend.cudnn and is_window(shape)  # as the step holds it, so that nothing is transposed
    kernel, axis = (to_rows(kernel), 0) if in_rows else (kernel, -1)
    if style.kernel_norm == "weight":
        kernel = weight_norm(kernel, module.param("gain", initializers.constant(gain), shape[-1:]), axis)
    elif style.kernel_norm == "spectral":
        u = module.variable("spectral", "u", lambda: jax.random.normal(module.make_rng("params"), shape[-1:]))
        kernel, next_u = spectral_norm(kernel, u.value, axis)
        if module.is_mutable_collection("spectral"):
            u.value = next_u
    return from_rows(kernel, shape) if in_rows else kernel
