"""Your own images, in the time that you have.

python main.py --config=configs/folder.py --config.data.source=~/photos --config.minutes=10
python main.py --config=configs/folder.py:pixels --config.data.source=~/photos    # another of RECIPES
"""

from ml_collections import ConfigDict

from circlegan_jax import UserError, load_config
from circlegan_jax.config import default_config, with_feature_critics

RECIPES = ("features", "hinge", "pixels", "light", "r3gan", "circlegan")


def get_config(recipe: str = "features") -> ConfigDict:
    if recipe not in RECIPES:
        raise UserError(f"The argument of folder must be one of {', '.join(RECIPES)}, not {recipe!r}.")
    config = default_config()
    if recipe == "circlegan":  # The paper's networks, which need an accelerator.
        config.augment = ("color", "translation", "cutout")
    elif recipe == "r3gan":
        r3gan = load_config("r3gan")
        config.update({name: r3gan[name] for name in ("fake_labels", "generator", "discriminator")})
        config.head, config.loss = r3gan.head, {"name": "r3gan", "gamma": 0.5}
        config.regularisers = {"ada": {"images_to_full": 100_000}}
        for network in (config.generator, config.discriminator):
            network.update(widths=(), learning_rate=1e-3, beta2=0.99, decay_share=0.5)
    else:
        config = with_feature_critics(config)
        config.head.hold = ("rms",)  # This is the steady head, since the critics have no batch norms to hold.
    if recipe in ("hinge", "pixels"):  # With no frozen features to hold it, G can answer the circle head with noise.
        config.head, config.loss = {"name": "linear"}, {"name": "hinge"}
        config.discriminator.classifier = False
    if recipe == "pixels":
        config.discriminator.pretrained = ""
        config.generator.update(architecture="light", latent_size=96, code_size=32)
        config.regularisers.pull.pixels = 10.0
    if recipe == "light":
        config.generator.architecture = "light"
    config.update(steps=100_000, minutes="auto", sample_every=500, checkpoint_every=1_000)
    config.data.image_size = 64  # It has no flips, which would mirror text.
    config.evaluation.update(num_samples=2000, num_reference=2000)
    return config
