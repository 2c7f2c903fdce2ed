"""SAGAN on ImageNet at 128 px: attention at 64x64, spectral norm in both networks, and TTUR.

    python main.py --config=configs/sagan_imagenet128.py

Published: IS 52.52, FID 18.65.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("projection_sngan_cifar10:imagenet128")
    config.update(steps=1_000_000, batch_size=256)
    config.generator.widths = (1024, 1024, 512, 256, 128, 64)
    config.discriminator.widths = (64, 128, 256, 512, 1024, 1024)
    for network in (config.generator, config.discriminator):
        network.update(attention=(64,), kernel_norm="spectral", init="glorot", decay_share=0.0)
    config.generator.update(learning_rate=1e-4, batch_multiple=1, norm_epsilon=1e-5)
    config.discriminator.update(learning_rate=4e-4, updates=1, hidden_width="output")
    return config
