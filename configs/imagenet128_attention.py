"""CircleGAN on ImageNet with SAGAN's attention and spectral norm in both networks.

    python main.py --config=configs/imagenet128_attention.py

No paper has this combination, so it has no published score.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("imagenet128")
    for network in (config.generator, config.discriminator):
        network.update(attention=(64,), kernel_norm="spectral", init="glorot")
    return config
