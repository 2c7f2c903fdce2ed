"""Settings of the whole process."""

import ctypes
import platform

import jax

from circlegan_jax import distributed, files

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT_BYTES = 2**31 - 1


def use_compilation_cache() -> None:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def start() -> None:
    """For training and scoring. It must come before any other use of JAX."""
    # On a CPU, XLA allocates a step's scratch memory anew each time, and faulting its pages in takes up to a third of
    # the step. glibc can keep so large a block for reuse, but only for the main thread, so the step is run there.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    distributed.join()
    use_compilation_cache()
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES):  # Older glibcs refuse, and do better with their own thresholds.
            mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)
