"""Conditional CircleGAN on CIFAR-100.

    python main.py --config=configs/cifar100.py

Published: IS 11.8, FID 7.43, GAN-train 54.7, GAN-test 93.9.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config("cifar100")
    config.generator.widths = (256, 256, 256, 256)
    config.discriminator.widths = (64, 128, 256, 512)
    return config
