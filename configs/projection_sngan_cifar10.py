"""Projection SNGAN. The argument picks the data: cifar100, tiny_imagenet or imagenet128.

    python main.py --config=configs/projection_sngan_cifar10.py

Published on CIFAR-10: IS 8.47, FID 10.4, GAN-train 82.2, GAN-test 87.3.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(data: str = "cifar10") -> ConfigDict:
    config = load_config(f"sngan_cifar10:{data}")
    config.conditional = True
    return config
