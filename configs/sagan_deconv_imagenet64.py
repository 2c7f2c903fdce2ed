"""The small, unconditional SAGAN: deconvolutions, and two layers of unpooled attention in each network.

    python main.py --config=configs/sagan_deconv_imagenet64.py
    python main.py --config=configs/sagan_deconv_imagenet64.py:imagenet128

It has no published score.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config(data: str = "imagenet64") -> ConfigDict:
    config = paper_config(data)
    config.update(steps=1_000_000, conditional=False)
    config.head, config.loss = {"name": "linear"}, {"name": "hinge"}
    size = config.data.image_size
    widths = tuple(64 << level for level in range(size.bit_length() - 3))
    for network in (config.generator, config.discriminator):
        network.update(architecture="deconv", kernel_norm="spectral", init="fan_in", attention_kind="full")
        network.update(beta1=0.0, beta2=0.9, decay_share=0.0)
    config.generator.update(widths=widths[::-1], attention=(size // 4, size // 2), norm_epsilon=1e-5)
    config.discriminator.update(widths=widths, attention=(size >> len(widths), size >> len(widths) - 1))
    config.discriminator.update(norm="none", dropout=0.0, leak=0.1, classifier=False, learning_rate=4e-4)
    return config
