"""Generators and discriminator trunks, each built from a list of widths."""

from circlegan_jax.networks import convnets, resnets
from circlegan_jax.networks.base import Generator, Trunk

GENERATORS: dict[str, type[Generator]] = {
    "resnet": resnets.ResNetGenerator,
    "deconv": convnets.DeconvGenerator,
    "amgan": convnets.AMGANGenerator,
    "spheregan": convnets.SphereGANGenerator,
}
TRUNKS: dict[str, type[Trunk]] = {
    "resnet": resnets.ResNetTrunk,
    "deconv": convnets.DeconvTrunk,
    "amgan": convnets.AMGANTrunk,
    "spheregan": convnets.SphereGANTrunk,
}
