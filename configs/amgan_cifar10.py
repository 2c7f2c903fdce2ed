"""AM-GAN with predefined labels. The argument picks the data: cifar100.

    python main.py --config=configs/amgan_cifar10.py

For dynamic labels, add --config.loss.dynamic_labels=True --config.generator.conditioning=none.
Published on CIFAR-10: IS 8.79, FID 7.62, GAN-train 81.0, GAN-test 94.5.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config(data: str = "cifar10") -> ConfigDict:
    config = paper_config(data)
    config.update(steps=1_000_000, batch_size=100)
    config.head, config.loss = {"name": "linear", "projection": False}, {"name": "amgan"}
    for network in (config.generator, config.discriminator):
        network.update(architecture="amgan", learning_rate=4e-4)
    config.generator.update(widths=(768, 384, 192, 96), latent_size=100, conditioning="concat")
    config.discriminator.update(widths=(64, 128, 256, 512), leak=0.2, joint_batch=False)
    return config
