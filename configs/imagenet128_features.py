"""ImageNet at 128 px by the recipe of `folder`. It has never been run at this size.

    python main.py --config=configs/imagenet128_features.py

It aims at the records with pretrained features. At 256 px those are FID 2.26 (StyleGAN-XL) and 2.14 (StyleSAN-XL).
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config, with_feature_critics


def get_config() -> ConfigDict:
    config = with_feature_critics(paper_config("imagenet128"))
    config.update(steps=500_000, batch_size=512)
    config.data.flip = True
    config.generator.update(widths=(1536, 768, 384, 192, 192, 96), latent_size=128, code_size=64, learning_rate=5e-4)
    config.generator.code_spread = 1.0  # A long run's FID gains more from variety than from typical samples.
    config.loss.generator_class_weight = 1.0
    config.discriminator.update(widths=(384, 256, 384, 512, 512), learning_rate=5e-4)
    config.schedules = {"regularisers": {"pull": {"whole": {"to": 0.1}, "local": {"to": 0.0}}}}
    config.evaluation.weights = "averaged"
    return config
