"""Conditional CircleGAN on Tiny ImageNet, from its standard zip or folder.

    python main.py --config=configs/tiny_imagenet.py --config.data.source=tiny-imagenet-200.zip

Published: IS 21.6, FID 15.5, GAN-train 30.4, GAN-test 94.6.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config("tiny_imagenet")
    config.generator.widths = (256, 256, 256, 256, 256)
    config.discriminator.widths = (64, 128, 256, 512, 1024)
    return config
