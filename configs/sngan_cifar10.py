"""Unconditional SNGAN: spectral norm in D, the hinge loss, and five D updates per G update.

    python main.py --config=configs/sngan_cifar10.py
    python main.py --config=configs/sngan_cifar10.py:stl10

Published: IS 8.22, FID 21.7 on CIFAR-10; IS 9.10, FID 40.1 on STL-10.
"""

from ml_collections import ConfigDict

from circlegan_jax.config import paper_config


def get_config(data: str = "cifar10") -> ConfigDict:
    config = paper_config(data)
    config.update(steps=100_000, conditional=False)
    config.head, config.loss = {"name": "linear"}, {"name": "hinge"}
    g, d = config.generator, config.discriminator
    for network in (g, d):
        network.update(init="glorot_relu", learning_rate=2e-4, beta1=0.0, beta2=0.9)
    g.update(kernel_norm="none", norm_epsilon=2e-5, batch_multiple=2)
    d.update(kernel_norm="spectral", norm="none", dropout=0.0, classifier=False, updates=5)
    d.update(hidden_width="input", identity_skip=True, pooling="relu_sum")
    if config.data.image_size == 32:
        g.widths, d.widths, d.flat_blocks = (256, 256, 256, 256), (128, 128, 128, 128), 2
        config.head.bias = False
    elif data == "stl10":
        g.widths, d.widths = (512, 256, 128, 64), (64, 128, 256, 512, 1024)
    elif data == "imagenet128":
        config.steps = 450_000
        g.decay_share = d.decay_share = 50_000 / config.steps
    return config  # Where no widths are set, they are those of CircleGAN on the same data.
