"""Conditional CircleGAN on ImageNet at 128 px.

    python main.py --config=configs/imagenet128.py

Published: IS 156.57, FID 22.34.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config("imagenet128")
    config.batch_size = 256
    config.head.score = "mult"
    config.generator.widths = (1024, 1024, 512, 256, 128, 64)
    config.discriminator.widths = (64, 128, 256, 512, 1024, 1024)
    # Only G's rate decays. Without that, the paper's run collapsed.
    config.discriminator.update(learning_rate=4e-4, decay_share=0.0)
    return config
