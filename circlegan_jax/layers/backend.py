"""Every choice in the step that depends on the hardware. None of them changes the mathematics."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp

from circlegan_jax.layers import cpu_convolutions, softmax_attention, strided
from circlegan_jax.layers.convolutions import Padding, Resample, adjoint, box, convolve, pad, widen

# Options for scoring. On a GPU, jax 0.11 aborts while it fuses the classifier's layers into Triton's products.
WITHOUT_TRITON = {"xla_gpu_enable_triton_gemm": False}


@jax.custom_vjp
def _with_one_gradient(x: jax.Array) -> jax.Array:
    return x


_with_one_gradient.defvjp(lambda x: (x, None), lambda _, dy: (jax.lax.optimization_barrier(dy),))


@dataclasses.dataclass(frozen=True)
class Backend:
    """The hardware that a network is built for. Hand it to a LayerStyle, or read `dtype` for layers of your own."""

    platform: str = "cpu"  # or "gpu" or "tpu"; or "any", for a generator that runs anywhere, in forward mode too
    dtype: Any = jnp.float32  # of feature maps; weights, statistics, scores and losses are always float32
    remat: bool = False  # recompute each block in the backward pass
    flash_attention: bool = False
    # On an accelerator, attention in blocks takes a third of the memory, but moves a fifth more bytes.
    blocked_attention: bool = False
    round_frozen: bool = False  # A frozen network multiplies in bfloat16, whatever `dtype` is.

    @classmethod
    def detect(cls, precision: str = "auto", remat: bool = False) -> "Backend":
        device = jax.local_devices()[0]
        # NVIDIA cards have bfloat16 arithmetic, and cuDNN's attention, from Ampere on.
        ampere = "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8
        round_frozen = precision == "auto" and device.platform == "cpu"
        if precision == "auto":
            precision = "bfloat16" if ampere or device.platform == "tpu" else "float32"
        flash_attention = ampere and precision == "bfloat16"
        return cls(device.platform, jnp.dtype(precision), remat, flash_attention, round_frozen=round_frozen)

    @property
    def frozen_dtype(self) -> Any:
        """Of the products in a frozen network."""
        return jnp.bfloat16 if self.round_frozen else self.dtype

    @property
    def run_once_options(self) -> dict[str, Any]:
        """Compiler options for a program that takes longer to optimise than to run."""
        return {"xla_backend_optimization_level": 0} if self.platform == "cpu" else {}

    @property
    def step_options(self) -> dict[str, Any]:
        """Compiler options for the step. On a CPU, LLVM's higher levels take half as long again and gain nothing."""
        level = "xla_backend_optimization_level"
        return {level: 1} if self.platform == "cpu" and level not in os.environ.get("XLA_FLAGS", "") else {}

    @property
    def cudnn(self) -> bool:
        """Whether to write for XLA's GPU compiler, whose fusions and layouts the forms here were read against."""
        return self.platform == "gpu"

    def unfused(self, x: jax.Array) -> jax.Array:
        """x, kept apart from the work that follows it."""
        return jax.lax.optimization_barrier(x) if self.cudnn else x

    def one_gradient(self, x: jax.Array) -> jax.Array:
        """x. Its gradient is written once, where XLA would write a copy for a convolution and one for a product."""
        return _with_one_gradient(x) if self.cudnn else x

    def halve(self, x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        """A convolution of stride 2."""
        return strided.halve(self._strided, x.astype(self.dtype), kernel.astype(self.dtype), padding)

    def double(self, x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
        """A transposed convolution of stride 2. `padding` is that of the convolution which it transposes."""
        arguments = x.astype(self.dtype), adjoint(kernel.astype(self.dtype)), padding
        return self._strided.double(*arguments) if self.platform == "any" else strided.double(self._strided, *arguments)

    @property
    def _strided(self) -> strided.Strided:
        return cpu_convolutions.ByPhases() if self.platform == "cpu" else strided.Strided()

    def conv3x3(self, x: jax.Array, kernel: jax.Array, resample: Resample) -> jax.Array:
        """conv(x), conv(upsample(x)) or pool(conv(x)), zero-padded.

        Pooling is a 2x2 box, then a stride, and upsampling is the transpose of that. For each pixel of the small map,
        the plain form takes 36 products. With the box in the kernel it takes 16, and with the box on the map, 9.
        """
        x, cpu = x.astype(self.dtype), self.platform == "cpu"
        if resample == "same":
            return cpu_convolutions.conv3x3(x, kernel) if cpu else convolve(x, kernel, (1, 1))
        # An accelerator is spared the pass over the map, unless the map is no larger than the widened kernel.
        box_on_map = cpu or min(x.shape[1:3]) <= (4 if resample == "up" else 8)
        if resample == "up":
            return box(self.double(x, kernel, (0, 0))) if box_on_map else self.double(x, widen(kernel), (1, 1))
        return self.halve(box(pad(x)), kernel / 4, (0, 0)) if box_on_map else self.halve(x, widen(kernel) / 4, (1, 1))

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        """softmax(query key^T) value, with unscaled logits. All are (n, positions, channels)."""
        if self.flash_attention and softmax_attention.suits_cudnn(query, key, value):
            return softmax_attention.by_cudnn(query, key, value)
        rows = 128 if self.platform == "cpu" else 512  # A CPU's block should stay in its cache.
        if (self.platform == "cpu" or self.remat or self.blocked_attention) and query.shape[1] > 2 * rows:
            return softmax_attention.in_blocks(query, key, value, rows)
        return softmax_attention.whole(query, key, value)

    def twice_differentiable(self) -> "Backend":
        """cuDNN's attention has no second derivative."""
        return dataclasses.replace(self, flash_attention=False)
