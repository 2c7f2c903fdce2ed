"""A GAN must learn: its samples come near the data, and vary as the data does."""

import numpy as np
import pytest
from helpers import tiny_config

from circlegan_jax import load, load_config, train

METHODS = {
    # At equal rates D wins outright on some seeds, and which ones depends on the machine's rounding.
    "circlegan": {"generator.learning_rate": 1e-2, "discriminator.learning_rate": 2e-3},
    "hinge": {"head.name": "linear", "loss.name": "hinge", "discriminator.classifier": False},
}
SHORT_CODES = {"generator.code_size": 4, "generator.latent_size": 8}
RECIPES = {
    "light": ("folder:pixels", SHORT_CODES),
    "fastgan": ("folder:pixels", SHORT_CODES | {"generator.architecture": "fastgan"}),
    "r3gan": ("folder:r3gan", {"generator.learning_rate": 3e-3, "discriminator.learning_rate": 3e-3}),
}
# Class 0 is brighter on its right, and class 1 at its foot. Each image has a brightness of its own.
RAMP = np.tile(np.linspace(-60, 60, 8), (8, 1))
PATTERNS = np.stack([RAMP, RAMP.T])[..., None]
SPREAD = 100 / 12**0.5


def error_and_spread(model):
    """How far the samples are from their class's pattern, and how much their brightness varies within a class."""
    samples = model.sample(600).reshape(300, 2, 8, 8, 1)
    brightness = samples.mean((2, 3, 4), keepdims=True)
    return np.sqrt(np.square(samples - brightness - PATTERNS).mean()), brightness.std(0).min() / SPREAD


def ramps(folder):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    images = PATTERNS[labels] + random.uniform(78, 178, (600, 1, 1, 1)) + random.normal(0, 4, (600, 8, 8, 1))
    np.savez(folder / "ramps.npz", images=images.clip(0, 255).astype(np.uint8), labels=labels)
    return folder / "ramps.npz"


def trained(folder, method, seed=0):
    fields = {"steps": 300, "batch_size": 32, "checkpoint_every": 50, "sample_every": 300, "log_every": 50}
    fields |= {"keep_last": 6, "data.channels": 1, "generator.widths": (16, 8), "discriminator.widths": (8, 16)}
    fields |= {"generator.learning_rate": 5e-3, "discriminator.learning_rate": 5e-3, "seed": seed}
    train(tiny_config(ramps(folder), **fields | METHODS[method]), folder / "run")
    return [error_and_spread(load(folder / "run", step)) for step in (50, 300)]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_samples_improve_and_do_not_collapse(tmp_path, method):
    """A flat image has an error of 39."""
    (early, _), (late, spread) = trained(tmp_path, method)
    assert late < min(15, early / 2) and spread > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["light", "fastgan", pytest.param("r3gan", marks=pytest.mark.long)])
def test_the_recipes_of_folder_learn(tmp_path, recipe):
    fields = {"data.source": str(ramps(tmp_path)), "data.image_size": 8, "data.channels": 1, "steps": 400, "scale": 0.5}
    name, own = RECIPES[recipe]
    error, spread = error_and_spread(train(load_config(name, fields | own), tmp_path / "run"))
    assert error < 15 and spread > 0.5
