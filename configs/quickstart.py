"""A small conditional CircleGAN on the Fashion-MNIST images in the package. About three minutes on two cores.

python main.py --config=configs/quickstart.py
python main.py --config=configs/quickstart.py:sagan    # any of METHODS at this size, as its paper has it
"""

from ml_collections import ConfigDict

from circlegan_jax import UserError, load_config

METHODS = {
    "circlegan": "cifar10",
    "circlegan_attention": "imagenet128_attention",
    "sagan": "sagan_imagenet128",
    "sagan_deconv": "sagan_deconv_imagenet64",
    "biggan": "biggan_imagenet128",
    "sngan": "sngan_cifar10",
    "projection_sngan": "projection_sngan_cifar10",
    "wgan_gp": "wgan_gp_cifar10",
    "ac_wgan_gp": "ac_wgan_gp_cifar10",
    "acgan": "acgan_imagenet128",
    "amgan": "amgan_cifar10",
    "spheregan": "spheregan_cifar10",
    "r3gan": "folder:r3gan",
}


def get_config(method: str = "") -> ConfigDict:
    if not method:
        return with_codes(get_config("circlegan"))
    if method not in METHODS:
        raise UserError(f"The quickstart's argument must be one of {', '.join(METHODS)}, not {method!r}.")
    config = load_config(METHODS[method])
    config.update(steps=600, batch_size=32)
    config.update(log_every=25, sample_every=200, checkpoint_every=200)
    config.data.update(source="builtin:fashion_mnist", image_size=32, channels=1, num_classes=10)
    config.evaluation.update(weights="averaged", num_samples=5000, classifier_depth=8, classifier_steps=500)
    config.evaluation.class_shares = "reference"
    g, d = config.generator, config.discriminator
    if method == "r3gan":  # Its blocks are twice as wide inside, and it has neither dropout nor attention.
        g.update(widths=(32, 16, 8, 8), latent_size=64)
        d.widths, config.minutes, config.evaluation.num_reference = (8, 8, 16, 32), 0, 0
        return config
    g.update(widths=(64, 32, 16, 16), latent_size=64, embedding_size=16, batch_multiple=1)
    d.update(widths=(16, 32, 32, 32), dropout=min(d.dropout, 0.1), updates=min(d.updates, 2))
    for network in (g, d):
        network.update(learning_rate=1e-3, decay_share=1.0, attention=(8,) if network.attention else ())
    if method == "circlegan":  # At this size, the paper's class weight of 1 makes a class's samples too alike.
        config.update(steps=1000, batch_size=64)
        config.loss.generator_class_weight = 0.3
    if method == "ac_wgan_gp":  # Its own weight of 0.1 is too weak to teach G the classes in so few steps.
        config.loss.generator_class_weight = 2.0
    if d.architecture == "deconv":
        g.widths, d.widths = (64, 32, 16), (16, 32, 64)
    return config


def with_codes(config: ConfigDict) -> ConfigDict:
    """Each fake is drawn for a real image's code, and pulled towards it, so that a class keeps all of its variety."""
    config.update(steps=1500, fake_labels="real")
    config.generator.code_size = 20
    config.loss.generator_class_weight = 4.0  # With codes, this makes samples typical at little cost in variety.
    config.regularisers = {"pull": {"whole": 0.0, "local": 0.0, "pixels": 20.0}}
    return config
