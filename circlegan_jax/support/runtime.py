"""Settings of the whole process."""

import contextlib
import ctypes
import glob
import importlib.util
import os
import platform
import re
import time
import warnings
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from circlegan_jax.support import distributed, files, trimming
from circlegan_jax.support.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT_BYTES = 2**31 - 1
COMMAND_START: list[float] = []


def job_start() -> float:
    """On time.monotonic's clock: now, or for the first job of a command, when that command began."""
    return COMMAND_START.pop() if COMMAND_START else time.monotonic()


def tune_process() -> None:
    """Makes training on a CPU up to a third faster. The commands do this; from Python, call it before any use of JAX.

    It lasts for the process: JAX stops dispatching CPU work in the background, and glibc keeps freed memory for reuse.
    """
    # XLA allocates a step's scratch memory anew each time, and faulting its pages in is slow. glibc can keep so large
    # a block, but only for the main thread, so the step is run there.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    distributed.join()
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES):  # Older glibcs refuse, and do better with their own thresholds.
            mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


@contextlib.contextmanager
def on_all_devices() -> Iterator[None]:
    """Around training and scoring. Joining a job's other processes is the one thing that it cannot undo."""
    distributed.join()
    _refuse_idle_gpus()
    with cached_compiling():
        yield


@contextlib.contextmanager
def cached_compiling() -> Iterator[None]:
    """Keeps compiled programs on disk, unless the user has chosen a place for them already.

    Several processes get no cache. Only the first writes one, so on a second start it alone would skip compiling,
    and the others would wait a day for its share of the GPU autotuning.
    """
    several, folder = jax.distributed.is_initialized() and jax.process_count() > 1, None
    if not several and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        with contextlib.suppress(UserError):  # A read-only home costs only the time to compile.
            folder = files.cache_dir("xla")
    if folder is None or not os.access(folder, os.W_OK):
        yield
        return
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0.2}
    theirs, show = {name: getattr(jax.config, name) for name in ours}, warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX warns of an entry that it cannot read, and compiles again, but would never replace the entry."""
        if not (damaged := re.match(r"Error reading persistent compilation cache entry for '(.+?)'", str(message))):
            return show(message, *details, **more)
        for entry in folder.glob(f"{glob.escape(damaged[1])}-*-cache"):
            entry.unlink(missing_ok=True)

    trimming.trim("xla")
    try:
        _set_cache(ours)
        warnings.showwarning = mend_or_show
        yield
    finally:
        warnings.showwarning = show
        _set_cache(theirs)


def _set_cache(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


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
