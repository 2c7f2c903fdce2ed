"""CircleGAN, SAGAN and their baselines in JAX and Flax.

    model = train(load_config("quickstart"), "runs/a")  # later: load("runs/a")
    images = model.sample(16)

To add a GAN of your own, subclass from `circlegan_jax.methods` and `circlegan_jax.networks`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Otherwise etils reads buckets through TensorFlow wherever that is installed, and TensorFlow takes the accelerator.
os.environ.setdefault("EPATH_USE_TF", "0")

if TYPE_CHECKING:
    from circlegan_jax.config import load_config
    from circlegan_jax.data.dataset import Dataset
    from circlegan_jax.data.preparing import prepare
    from circlegan_jax.data.sources import open_dataset
    from circlegan_jax.evaluation.scoring import evaluate
    from circlegan_jax.models.projection import Projection
    from circlegan_jax.models.sampling import Model
    from circlegan_jax.reporting.comparisons import save_nearest, save_projection, save_tsne
    from circlegan_jax.reporting.pictures import save_attention, save_interpolation, save_samples
    from circlegan_jax.reporting.report import write_report
    from circlegan_jax.runs.loading import export, load
    from circlegan_jax.studies.study import study
    from circlegan_jax.support.errors import Diverged, Stopped, UserError
    from circlegan_jax.support.runtime import tune_process
    from circlegan_jax.training.callbacks import Progress
    from circlegan_jax.training.dry_run import dry_run
    from circlegan_jax.training.loop import train

__all__ = [
    "Dataset",
    "Diverged",
    "Model",
    "Progress",
    "Projection",
    "Stopped",
    "UserError",
    "dry_run",
    "evaluate",
    "export",
    "load",
    "load_config",
    "open_dataset",
    "prepare",
    "save_attention",
    "save_interpolation",
    "save_nearest",
    "save_projection",
    "save_samples",
    "save_tsne",
    "study",
    "train",
    "tune_process",
    "write_report",
]

_HOMES = {
    "support.errors": ("Diverged", "Stopped", "UserError"),
    "models.sampling": ("Model",),
    "data.dataset": ("Dataset",),
    "config": ("load_config",),
    "data.sources": ("open_dataset",),
    "data.preparing": ("prepare",),
    "studies.study": ("study",),
    "training.loop": ("train",),
    "training.dry_run": ("dry_run",),
    "runs.loading": ("export", "load"),
    "evaluation.scoring": ("evaluate",),
    "reporting.pictures": ("save_attention", "save_interpolation", "save_samples"),
    "reporting.comparisons": ("save_nearest", "save_projection", "save_tsne"),
    "models.projection": ("Projection",),
    "training.callbacks": ("Progress",),
    "reporting.report": ("write_report",),
    "support.runtime": ("tune_process",),
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` does not wait for JAX."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
