"""R3GAN (Huang et al., 2024), on CIFAR-10 or another of SETUPS.

    python main.py --config=configs/r3gan.py
    python main.py --config=configs/r3gan.py:ffhq256 --config.data.source=FFHQ_FOLDER

Published: FID 1.96 on CIFAR-10, after 250 million images.
"""

from ml_collections import ConfigDict

from circlegan_jax import UserError
from circlegan_jax.config import paper_config

# G's widths, batch size, first gamma, last probability of augmenting, and the average's half-life in images
SETUPS = {
    "cifar10": ((768,) * 4, 512, 0.05, 0.55, 5e6),
    "imagenet32": ((1536,) * 4, 4096, 0.5, 0.5, 50e6),
    "imagenet64": ((1536,) * 5, 4096, 1.0, 0.4, 50e6),
    "ffhq64": ((768, 768, 768, 768, 384), 256, 2.0, 0.3, 0.5e6),
    "ffhq256": ((768, 768, 768, 768, 384, 192, 96), 256, 150.0, 0.3, 0.5e6),
}


def get_config(setup: str = "cifar10") -> ConfigDict:
    if setup not in SETUPS:
        raise UserError(f"The argument of r3gan must be one of {', '.join(SETUPS)}, not {setup!r}.")
    widths, batch, gamma, probability, half_life = SETUPS[setup]
    is_imagenet = setup.startswith("imagenet")
    config = paper_config("imagenet64" if is_imagenet else "cifar10")
    images, scheduled = (1000e6, 200e6) if is_imagenet else (250e6, 20e6)
    config.update(steps=round(images / batch), batch_size=batch, fake_labels="real")
    config.data.update(image_size=2 << len(widths), flip=True)
    if setup.startswith("ffhq"):
        config.conditional = False
        config.data.update(source="", num_classes=0)
    shared = {"architecture": "r3gan", "group_size": 32 if is_imagenet else 16, "decay_share": 0.0}
    shared |= {"learning_rate": 2e-4, "beta1": 0.0, "beta2": 0.9}
    config.generator = {**shared, "widths": widths, "latent_size": 64, "average_decay": 0.5 ** (batch / half_life)}
    config.discriminator = {**shared, "widths": widths[::-1], "classifier": False}
    config.head, config.loss = {"name": "r3gan"}, {"name": "r3gan", "gamma": gamma}
    config.regularisers = {"ada": {"target": 0.0, "colour_share": 0.5, "cutout_share": 1.0}}
    config.evaluation.weights = "averaged"

    def towards(value: float) -> dict[str, object]:
        return {"to": value, "shape": "cosine", "end": scheduled / images}

    adam = {"learning_rate": towards(5e-5), "beta2": towards(0.99)}
    config.schedules = {
        "generator": adam,
        "discriminator": adam,
        "loss": {"gamma": towards(gamma / 10)},
        "regularisers": {"ada": {"probability": towards(probability)}},
    }
    return config
