"""Conditional CircleGAN on CIFAR-10. The defaults are this paper's, so only the networks are named.

    python main.py --config=configs/cifar10.py

Published: IS 9.08, FID 5.72, GAN-train 87.0, GAN-test 96.1.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config("cifar10")
    config.generator.widths = (256, 256, 256, 256)
    config.discriminator.widths = (128, 128, 128, 128)
    return config
