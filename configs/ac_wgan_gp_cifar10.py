"""WGAN-GP with an auxiliary classifier. The argument picks the data: cifar100 or tiny_imagenet.

    python main.py --config=configs/ac_wgan_gp_cifar10.py

Published on CIFAR-10: IS 8.27, FID 13.7, GAN-train 79.5, GAN-test 85.0.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(data: str = "cifar10") -> ConfigDict:
    config = load_config(f"wgan_gp_cifar10:{data}")
    config.conditional = True
    config.discriminator.classifier = True
    return config
