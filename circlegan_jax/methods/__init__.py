"""One file per method: its head, its loss, or both. Importing a file registers them under their config names."""

from circlegan_jax.methods import ablation, acgan, ada, amgan, circle, hinge, pull, r3gan, sphere, wasserstein
from circlegan_jax.methods.base import Head, Loss, Regulariser, Terms, Update, Verdict

__all__ = [
    "Head",
    "Loss",
    "Regulariser",
    "Terms",
    "Update",
    "Verdict",
    "ablation",
    "acgan",
    "ada",
    "amgan",
    "circle",
    "hinge",
    "pull",
    "r3gan",
    "sphere",
    "wasserstein",
]
