"""BigGAN on ImageNet at 128 px, with ch 96 and batch 2048.

    python main.py --config=configs/biggan_imagenet128.py

Published: IS 99.31, FID 8.51; without the orthogonal penalty, IS 98.76, FID 8.73.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(channels: str = "ch96") -> ConfigDict:
    ch = int(channels.removeprefix("ch"))
    config = load_config("sagan_imagenet128")
    config.update(steps=250_000, batch_size=2048)
    config.evaluation.weights = "averaged"
    for network in (config.generator, config.discriminator):
        network.update(init="orthogonal", beta2=0.999)
    config.generator.widths = tuple(ch * factor for factor in (16, 16, 8, 4, 2, 1))
    config.generator.update(conditioning="shared", hierarchical=True, latent_size=120)
    config.generator.update(learning_rate=5e-5, orthogonal_penalty=1e-4)
    config.discriminator.widths = tuple(ch * factor for factor in (1, 2, 4, 8, 16, 16))
    config.discriminator.update(learning_rate=2e-4, updates=2)
    return config
