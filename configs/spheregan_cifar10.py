"""SphereGAN with ResNets. The argument is stl10, or convnet for the ConvNet of the authors' release.

    python main.py --config=configs/spheregan_cifar10.py

Published: IS 8.39, FID 17.1 on CIFAR-10; IS 9.55, FID 31.4 on STL-10.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import load_config


def get_config(variant: str = "cifar10") -> ConfigDict:
    config = load_config("sngan_cifar10" if variant == "convnet" else f"sngan_cifar10:{variant}")
    config.steps = 500_000
    config.head, config.loss = {"name": "sphere"}, {"name": "wasserstein"}
    g, d = config.generator, config.discriminator
    for network in (g, d):
        network.update(kernel_norm="none", init="glorot_normal", norm_epsilon=1e-5, learning_rate=1e-4, decay_share=0.0)
    g.batch_multiple = 1
    d.update(updates=1, norm="layer", leak=0.2, pooling="relu_mean")
    if variant == "convnet":
        g.update(architecture="spheregan", widths=(512, 256, 128, 64))
        d.update(architecture="spheregan", widths=(64, 128, 256, 512), pooling="mean")
    return config
