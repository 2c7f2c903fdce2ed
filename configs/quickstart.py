"""A small conditional CircleGAN on the Fashion-MNIST images in the package. About five minutes on two cores.

python main.py --config=configs/quickstart.py
python main.py --config=configs/quickstart.py:sagan    # any of METHODS at this size
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("cifar10")
    config.update(steps=1500, batch_size=32, log_every=25, sample_every=250, checkpoint_every=250)
    config.data.update(source="builtin:fashion_mnist", channels=1)
    config.generator.update(widths=(64, 32, 16, 16), latent_size=64, learning_rate=1e-3)
    config.discriminator.update(widths=(16, 32, 32, 32), dropout=0.1, learning_rate=1e-3)
    return config
