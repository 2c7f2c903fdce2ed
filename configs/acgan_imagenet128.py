"""AC-GAN's loss on the ResNets of projection SNGAN.

    python main.py --config=configs/acgan_imagenet128.py

Published, for the original networks: IS 28.5.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(data: str = "imagenet128") -> ConfigDict:
    config = load_config(f"projection_sngan_cifar10:{data}")
    config.head, config.loss = {"name": "linear", "projection": False}, {"name": "acgan"}
    config.discriminator.classifier = True
    return config
