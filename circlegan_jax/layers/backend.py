"""Every choice in the step that depends on the hardware. None of them changes the mathematics."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from circlegan_jax.layers import convolutions, cpu_convolutions
from circlegan_jax.layers.convolutions import Resample, matmul, precision_of


@dataclasses.dataclass(frozen=True)
class Backend:
    platform: str = "cpu"
    dtype: Any = jnp.float32  # of feature maps; weights, statistics, scores and losses are always float32
    remat: bool = False  # recompute each block in the backward pass
    flash_attention: bool = False

    @classmethod
    def detect(cls, precision: str = "auto", remat: bool = False) -> "Backend":
        device = jax.local_devices()[0]
        # NVIDIA cards have bfloat16 arithmetic, and cuDNN's attention, from Ampere on.
        ampere = "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8
        if precision == "auto":
            precision = "bfloat16" if ampere or device.platform == "tpu" else "float32"
        return cls(device.platform, jnp.dtype(precision), remat, flash_attention=ampere and precision == "bfloat16")

    @property
    def run_once_options(self) -> dict[str, Any]:
        """Compiler options for a program that takes longer to optimise than to run."""
        return {"xla_backend_optimization_level": 0} if self.platform == "cpu" else {}

    @property
    def steps_ahead(self) -> int:
        """How many steps the host may queue: enough to keep the device busy, few enough to stop soon on a signal."""
        return 2 if self.platform == "cpu" else 8

    def conv3x3(self, x: jax.Array, kernel: jax.Array, resample: Resample) -> jax.Array:
        forms = cpu_convolutions if self.platform == "cpu" else convolutions
        return forms.conv3x3(x.astype(self.dtype), kernel, resample)

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        """softmax(query key^T) value, with unscaled logits. All are (n, positions, channels)."""
        # cuDNN wants one width for all three. Channels of zeros change no logit.
        width = -(-max(query.shape[-1], value.shape[-1]) // 8) * 8
        if self.flash_attention and width <= 128 and query.shape[1] % 64 == 0 and key.shape[1] % 64 == 0:
            heads = [jnp.pad(x, ((0, 0), (0, 0), (0, width - x.shape[-1])))[:, :, None] for x in (query, key, value)]
            return jax.nn.dot_product_attention(*heads, scale=1, implementation="cudnn")[:, :, 0, : value.shape[-1]]
        logits = jnp.matmul(query, key.mT, precision=precision_of(query), preferred_element_type=jnp.float32)
        return matmul(jax.nn.softmax(logits).astype(value.dtype), value)

    def twice_differentiable(self) -> "Backend":
        """cuDNN's attention has no second derivative."""
        return dataclasses.replace(self, flash_attention=False)
