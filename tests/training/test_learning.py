"""A GAN must learn: its samples come near the data, and reach all of its modes."""

import numpy as np
import pytest
from helpers import tiny_config

from circlegan_jax import load, train

# Class 0 has a bright bar in one of three rows, and class 1 in one of three columns.
MODES = np.full((2, 3, 8, 8, 1), 30.0)
for mode, start in enumerate((0, 3, 6)):
    MODES[0, mode, start : start + 2] = MODES[1, mode, :, start : start + 2] = 225


def errors_and_shares(model):
    """The rms distance to the nearest mode of a sample's own class, and each mode's share of its class."""
    samples = model.sample(600).reshape(300, 2, 1, 8, 8, 1)
    distances = np.sqrt(np.square(samples - MODES).mean((3, 4, 5)))
    return distances.min(2).mean(), np.eye(3)[distances.argmin(2)].mean(0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["circlegan", "hinge"])
def test_samples_improve_and_do_not_collapse(tmp_path, method):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    images = MODES[labels, random.integers(0, 3, 600)] + random.normal(0, 8, (600, 8, 8, 1))
    np.savez(tmp_path / "bars.npz", images=images.clip(0, 255).astype(np.uint8), labels=labels)
    fields = {"steps": 400, "batch_size": 32, "checkpoint_every": 50, "sample_every": 400, "log_every": 50}
    fields |= {"keep_last": 8, "data.channels": 1, "generator.widths": (16, 8), "discriminator.widths": (8, 16)}
    if method == "hinge":
        fields |= {"head.name": "linear", "loss.name": "hinge", "discriminator.classifier": False}
    train(tiny_config(tmp_path / "bars.npz", **fields), tmp_path / "run")
    (early, _), (late, shares) = (errors_and_shares(load(tmp_path / "run", step)) for step in (50, 400))
    print(early, late, shares)
    assert late < min(35, 0.7 * early) and shares.min() > 0.1
