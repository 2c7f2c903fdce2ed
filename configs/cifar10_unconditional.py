"""Unconditional CircleGAN on CIFAR-10.

    python main.py --config=configs/cifar10_unconditional.py

Published: IS 8.54, FID 12.2.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("cifar10")
    config.conditional = False
    return config
