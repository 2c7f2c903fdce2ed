"""Generators and discriminator trunks, one file to a family. Importing a file registers its families by name."""

from circlegan_jax.networks import amgan, deconv, fastgan, features, light, r3gan, resnet, spheregan
from circlegan_jax.networks.base import GeneratorFamily, Setup, TrunkFamily, View

__all__ = [
    "GeneratorFamily",
    "Setup",
    "TrunkFamily",
    "View",
    "amgan",
    "deconv",
    "fastgan",
    "features",
    "light",
    "r3gan",
    "resnet",
    "spheregan",
]
