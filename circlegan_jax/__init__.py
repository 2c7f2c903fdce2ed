"""CircleGAN, SAGAN and their baselines in JAX and Flax."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Otherwise etils reads buckets through TensorFlow wherever that is installed, and TensorFlow takes the accelerator.
os.environ.setdefault("EPATH_USE_TF", "0")

if TYPE_CHECKING:
    from circlegan_jax.config import load_config
    from circlegan_jax.data.sources import open_dataset
    from circlegan_jax.errors import UserError
    from circlegan_jax.loading import load
    from circlegan_jax.training.loop import train

__all__ = ["UserError", "load", "load_config", "open_dataset", "train"]

_HOMES = {
    "UserError": "errors",
    "load": "loading",
    "load_config": "config",
    "open_dataset": "data.sources",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` does not wait for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
