"""Settings of the whole process."""

import ctypes
import importlib.util
import os
import platform

import jax

from circlegan_jax import distributed, files
from circlegan_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT_BYTES = 2**31 - 1


def use_compilation_cache() -> None:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already.

    Several processes get no cache. Only the first writes one, so on a second start it alone would skip compiling,
    and the others would wait a day for its share of the GPU autotuning.
    """
    several = jax.distributed.is_initialized() and jax.process_count() > 1
    if not several and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def start() -> None:
    """For training and scoring. It must come before any other use of JAX."""
    # On a CPU, XLA allocates a step's scratch memory anew each time, and faulting its pages in takes up to a third of
    # the step. glibc can keep so large a block for reuse, but only for the main thread, so the step is run there.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    distributed.join()
    _refuse_idle_gpus()
    use_compilation_cache()
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES):  # Older glibcs refuse, and do better with their own thresholds.
            mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def _refuse_idle_gpus() -> None:
    """When its CUDA plugin cannot start, JAX logs that and goes on with the CPU."""
    installed = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
    meant = (installed or "SLURM_JOB_ID" in os.environ) and not jax.config.jax_platforms  # type: ignore[attr-defined]
    if meant and distributed.visible_gpus(os.environ) and jax.default_backend() == "cpu":
        raise UserError(
            "This machine has an NVIDIA GPU, but JAX cannot use it. `make setup EXTRAS=cuda` needs driver 580 or later "
            "and a card from Turing on; for older ones, delete .venv and use EXTRAS=cuda12.\n"
            "To run on the CPU, set JAX_PLATFORMS=cpu."
        )
