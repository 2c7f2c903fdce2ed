"""CircleGAN on your own images. The networks are fitted to the image size and the number of classes.

python main.py --config=configs/folder.py --config.data.source=~/photos --config.data.image_size=64
"""

from ml_collections import ConfigDict

from circlegan_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(steps=100_000, sample_every=1_000, checkpoint_every=1_000)
    config.data.image_size = 64
    config.augment = ("color", "translation", "cutout")  # docs/results.md has the evidence for this, and for no flips
    return config
