"""The authors' values, in the shapes that our networks take."""

import re

import jax
import numpy as np
from flax import traverse_util
from helpers import ROOT, make_gan

from circlegan_jax import load_config
from circlegan_jax.layers.backend import Backend
from circlegan_jax.training.gan import Inputs


def our_path(name):
    name = re.sub(r"^D/block(\d)", lambda match: f"D/trunk/block{int(match[1]) + 1}", name)
    return {"D/pivots": "D/head/pivots", "centers": "D/head/centers"}.get(
        name, name.replace("D/first", "D/trunk/block0")
    )


class Reference:
    def __init__(self, kind):
        self.values = dict(np.load(ROOT / "tests" / "fixtures" / f"circlegan_{kind}.npz"))
        self.conditional = kind == "conditional"

    def gan(self, score, backend=None):
        overrides = {
            "steps": 8,
            "batch_size": 8,
            "head.score": score,
            "generator.widths": (8, 8, 8, 8),
            "generator.latent_size": 16,
            "generator.learning_rate": 1e-3,
            "discriminator.widths": (3, 6, 12, 24) if self.conditional else (12, 12, 12, 12),
            "discriminator.dropout": 0.0,
            "discriminator.learning_rate": 1e-3,
        }
        return make_gan(load_config("cifar10", overrides), 100 * self.conditional, backend or Backend.detect("float32"))

    def tree(self, prefix):
        named = {our_path(key.removeprefix(prefix)): x for key, x in self.values.items() if key.startswith(prefix)}
        return traverse_util.unflatten_dict(named, sep="/")

    def variables(self):
        return [{"params": self.tree("weights/")[network]} for network in "GD"]

    def inputs(self, iteration, half):
        real, z, real_labels, fake_labels = (
            self.values.get(f"input/{name}", np.zeros((4, 2, 8), np.int32))[iteration, half]
            for name in ("real", "z", "real_labels", "fake_labels")
        )
        return Inputs(z, fake_labels, jax.random.key(0), real, real_labels)
