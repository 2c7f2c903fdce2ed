"""Generators and discriminator trunks, one file to a family. Importing a file registers its families by name."""

from circlegan_jax.networks import amgan, deconv, resnet, spheregan
from circlegan_jax.networks.base import GeneratorFamily, Setup, TrunkFamily

__all__ = ["GeneratorFamily", "Setup", "TrunkFamily", "amgan", "deconv", "resnet", "spheregan"]
