"""Unconditional CircleGAN on STL-10's 100,000 unlabelled images, at 48 px.

    python main.py --config=configs/stl10.py

Published: IS 9.18, FID 27.0.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config("stl10")
    config.conditional = False
    config.generator.widths = (256, 256, 256, 256)
    config.discriminator.widths = (256, 256, 256, 256)
    return config
