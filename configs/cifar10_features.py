"""CIFAR-10 by the recipe of `folder`, at an accelerator's size. It has never been run at this size.

    python main.py --config=configs/cifar10_features.py

Published records with pretrained features, which it aims at: FID 1.85 (StyleGAN-XL) and 1.36 (StyleSAN-XL).
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config, with_feature_critics


def get_config() -> ConfigDict:
    config = with_feature_critics(paper_config("cifar10"))
    config.update(steps=200_000, batch_size=256)
    config.data.flip = True
    config.generator.update(widths=(768, 384, 192, 96), learning_rate=5e-4)
    config.generator.code_spread = 1.0  # A long run's FID gains more from variety than from typical samples.
    config.loss.generator_class_weight = 1.0
    config.discriminator.update(widths=(384, 256, 384, 512), learning_rate=5e-4)
    config.schedules = {"regularisers": {"pull": {"whole": {"to": 0.1}, "local": {"to": 0.0}}}}
    config.evaluation.weights = "averaged"
    return config
