"""Unconditional WGAN-GP.

    python main.py --config=configs/wgan_gp_cifar10.py
    python main.py --config=configs/wgan_gp_cifar10.py:stl10

Published: IS 7.76, FID 22.2 on CIFAR-10; IS 9.06, FID 42.6 on STL-10.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(data: str = "cifar10") -> ConfigDict:
    config = load_config(f"sngan_cifar10:{data}")
    config.head, config.loss = {"name": "linear", "projection": False}, {"name": "wasserstein"}
    config.generator.norm_epsilon = 1e-5
    config.discriminator.update(kernel_norm="none", pooling="relu_mean", gradient_penalty=10.0)
    if config.data.image_size == 32:
        config.generator.widths = (128, 128, 128, 128)
    return config
