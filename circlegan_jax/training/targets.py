"""Accelerators that XLA can compile for without having one."""

import dataclasses
import importlib.util
import re
from typing import Any

import jax.numpy as jnp
from jax.experimental import topologies

from circlegan_jax.layers.backend import Backend
from circlegan_jax.support.errors import UserError, first_line, listing

GIB = 1 << 30
H100_BYTES = 84_942_979_072
# JAX takes three quarters of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.
USABLE_BYTES = {"h100": 0.75 * H100_BYTES, "v4": 32 * GIB, "v5e": 16 * GIB, "v5p": 95 * GIB, "v6e": 32 * GIB}

# The fields of XLA's GpuDeviceInfoProto, for an H100 SXM.
_H100 = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
    "driver_version": '"13.0.0"',
    "runtime_version": '"13.0.0"',
    "dnn_version": '"9.29.0"',
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "device_memory_size": H100_BYTES,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 << 20,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"block_dim_limit_{axis}": limit for axis, limit in zip("xyz", (2**31 - 1, 65_535, 65_535), strict=True)},
    **{f"thread_dim_limit_{axis}": limit for axis, limit in zip("xyz", (1024, 1024, 64), strict=True)},
}


@dataclasses.dataclass(frozen=True)
class Accelerators:
    kind: str
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Accelerators":
        match = re.fullmatch(r"(\w+)(?::([1-9]\d{0,3}))?", text.lower())
        if not match or match[1] not in USABLE_BYTES:
            raise UserError(
                f"--target must be KIND or KIND:COUNT, with a kind among {listing(USABLE_BYTES)}, not {text!r}."
            )
        return cls(match[1], int(match[2] or 1))

    @property
    def platform(self) -> str:
        return "gpu" if self.kind == "h100" else "tpu"

    def backend(self, precision: str, remat: bool) -> Backend:
        """cuDNN's attention compiles only on a real GPU, so blocks stand in for it: they need as little memory."""
        dtype = jnp.dtype("bfloat16" if precision == "auto" else precision)
        return Backend(self.platform, dtype, remat, blocked_attention=self.platform == "gpu" and dtype == jnp.bfloat16)

    def devices(self) -> list[Any]:
        """They can be compiled for, and hold no arrays."""
        modules, extra = (
            (["libtpu"], "tpu") if self.platform == "tpu" else (["jax_cuda13_plugin", "jax_cuda12_plugin"], "cuda")
        )
        if not any(map(importlib.util.find_spec, modules)):
            raise UserError(
                f"--target={self.kind} needs its compiler, though no device: `make setup EXTRAS={extra}`, on Linux."
            )
        try:
            return self._topology().devices
        except RuntimeError as error:
            raise UserError(f"XLA cannot describe {self.count} x {self.kind}: {first_line(error)}") from error

    def _topology(self) -> Any:
        if self.platform == "tpu":
            return topologies.get_topology_desc(f"{self.kind}:{self.slice_shape}", "tpu")
        device = " ".join(f"{field}: {value}" for field, value in _H100.items())
        description = f"""gpu_device_info {{{device}}} platform_name: "CUDA" dnn_version_info {{major: 9 minor: 29}}
            device_description_str: {_H100["name"]}"""
        return topologies.get_topology_desc("h100", "cuda", target_config=description, topology=f"1x1x{self.count}")

    @property
    def slice_shape(self) -> str:
        """A TPU slice's chips, as near a square or a cube as they go."""
        doublings, axes = self.count.bit_length() - 1, 3 if self.kind in ("v4", "v5p") else 2
        if self.count != 1 << doublings:
            raise UserError(f"The count of TPU chips must be a power of 2, not {self.count}.")
        sides = [1 << (doublings + axis) // axes for axis in range(axes)]
        return "x".join(map(str, sides[::-1] if self.count <= 4 else sides))
