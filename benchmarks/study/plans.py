"""What each study compares, and how a method is put on equal terms with the others."""

import dataclasses
import functools
from typing import Any

from circlegan_jax.config import as_config, load_config, overridden
from circlegan_jax.config.sections import Weights
from circlegan_jax.config.settings import Settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.overview import iteration_flops

# A method takes these from the base config, and the rest of its networks' fields from its paper.
_BOTH = ("widths", "attention", "learning_rate", "decay_share")
SHARED = {
    "generator": (*_BOTH, "latent_size", "batch_multiple", "average_decay"),
    "discriminator": (*_BOTH, "hidden_width"),
}
OWN = ("conditional", "head", "loss")
DIFF_AUGMENT = ("color", "translation", "cutout")


@dataclasses.dataclass(frozen=True)
class Method:
    title: str
    paper: str = ""  # a shipped config; empty for the base itself
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)

    def settings(self, base: Settings, max_updates: int | None) -> Settings:
        """At the base's size, but not yet at its compute."""
        if not self.paper:
            return Settings.from_dict(overridden(as_config(base), self.overrides).to_dict())
        values, own = base.to_dict(), load_config(self.paper, self.overrides).to_dict()
        values |= {name: own[name] for name in OWN}
        for network, shared in SHARED.items():
            values[network] = own[network] | {name: values[network][name] for name in shared if name in values[network]}
        d = values["discriminator"]
        d["dropout"] = min(
            d["dropout"], base.to_dict()["discriminator"]["dropout"]
        )  # A narrow D cannot bear a wide one's.
        d["updates"] = min(d["updates"], max_updates or d["updates"])
        return Settings.from_dict(values)


@dataclasses.dataclass(frozen=True)
class Plan:
    methods: dict[str, Method]
    metrics: tuple[str, ...]
    contest: bool = True  # equal compute and a search over rates; otherwise the base's steps and rates
    weights: tuple[Weights, ...] = ()  # empty: the base's evaluation.weights

    def ignores(self, field: str) -> bool:
        """Whether each method has its own value for this field of the base."""
        section, _, name = field.partition(".")
        own = section in OWN or (section in SHARED and name not in (*SHARED[section], "dropout"))
        return own if self.contest else any(field in method.overrides for method in self.methods.values())


PLANS = {
    "conditional": Plan(
        {
            "circlegan": Method("CircleGAN", "cifar10"),
            "no_classifier": Method("CircleGAN, no classifier", "cifar10", {"discriminator.classifier": False}),
            "projection_sngan": Method("Projection SNGAN", "projection_sngan_cifar10"),
            "ac_wgan_gp": Method("AC+WGAN-GP", "ac_wgan_gp_cifar10"),
            # With CircleGAN's class weight, so that the two differ in the adversarial loss rather than in that.
            "ac_wgan_gp_1": Method("AC+WGAN-GP, weight 1", "ac_wgan_gp_cifar10", {"loss.generator_class_weight": 1.0}),
        },
        ("gan_train", "gan_test", "recall", "distance"),
    ),
    "unconditional": Plan(
        {
            **{
                f"circle_{score}": Method(f"CircleGAN, {score}", "cifar10_unconditional", {"head.score": score})
                for score in ("real", "add", "mult")
            },
            "spheregan": Method("SphereGAN", "spheregan_cifar10"),
            "sngan": Method("SNGAN", "sngan_cifar10"),
        },
        ("distance", "precision", "recall", "imbalance"),
    ),
    "small_data": Plan(
        {
            "plain": Method("neither", overrides={"data.flip": False, "augment": ()}),
            "flips": Method("flips", overrides={"data.flip": True, "augment": ()}),
            "diffaugment": Method("DiffAugment", overrides={"data.flip": False, "augment": DIFF_AUGMENT}),
            "both": Method("both", overrides={"data.flip": True, "augment": DIFF_AUGMENT}),
        },
        ("distance", "precision", "recall", "gan_test"),
        contest=False,
        weights=("raw", "averaged"),
    ),
}


def steps_at_equal_compute(settings: Settings, base: Settings, num_classes: int) -> int:
    """As many as the base's whole run pays for."""
    return max(round(base.steps * _flops(base.fitted(num_classes)) / _flops(settings.fitted(num_classes))), 1)


@functools.cache
def _flops(settings: Settings) -> float:
    """In the accelerators' forms, so that the count is the same on any machine."""
    return iteration_flops(GAN(settings, Backend("gpu")))
