"""Every config field, with its type, its default and the checks that span several fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from circlegan_jax import schema
from circlegan_jax.errors import UserError, listing
from circlegan_jax.methods import Head, Loss
from circlegan_jax.methods.augment import Augmentation
from circlegan_jax.methods.circle import Circle, Relativistic
from circlegan_jax.networks.specs import GeneratorSpec, TrunkSpec, fitting_widths
from circlegan_jax.schema import Count, Fraction, Positive, Seed, Share, Weight

Metric = Literal["fid", "is", "kid", "precision", "recall", "density", "coverage", "class_fid", "gan_train", "gan_test"]
Weights = Literal["averaged", "raw"]
METHOD_SECTIONS: dict[str, Mapping[str, type]] = {"head": Head.registry, "loss": Loss.registry}


@dataclasses.dataclass(frozen=True)
class DataSettings:
    source: str = ""
    split: str = "train"
    data_dir: str = ""  # TFDS's
    image_size: Positive = 32
    channels: Literal[1, 3] = 3
    num_classes: Count = 0  # for dry runs; the data's own count wins
    flip: bool = False


@dataclasses.dataclass(frozen=True)
class AdamSettings:
    learning_rate: Weight = 1e-4
    beta1: Fraction = 0.5
    beta2: Fraction = 0.999
    epsilon: Weight = 1e-8
    decay_share: Share = 1.0  # the rate falls linearly to 0 over this last share of the run


@dataclasses.dataclass(frozen=True)
class GeneratorSettings(AdamSettings, GeneratorSpec):
    batch_multiple: Positive = 1  # G's batch over D's
    average_decay: Fraction = 0.9999
    orthogonal_penalty: Weight = 0.0


@dataclasses.dataclass(frozen=True)
class DiscriminatorSettings(AdamSettings, TrunkSpec):
    updates: Positive = 1  # per G update
    classifier: bool = True
    gradient_penalty: Weight = 0.0
    frozen_blocks: Count = 0


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    every: Count = 0  # 0: never during training
    metrics: tuple[Metric, ...] = ("fid", "is")  # the first picks the best checkpoint
    extractor: str = "inception"
    extractor_weights: str = ""  # a local copy
    num_samples: Positive = 50_000
    weights: Weights = "averaged"
    classifier_steps: Count = 0  # 0: the published schedule
    classifier_depth: Literal[0, 8, 14, 20, 32] = 0  # 0: the published network


@dataclasses.dataclass(frozen=True)
class Settings:
    steps: Positive = 300_000
    batch_size: Positive = 64
    seed: Seed = 0
    conditional: bool = True  # use the labels, if the data has any
    augment: tuple[Augmentation, ...] = ()

    log_every: Positive = 100
    sample_every: Positive = 5_000
    checkpoint_every: Positive = 5_000
    checkpoint_minutes: Weight = 15.0  # also save at the first log step after this long; 0: never
    keep_last: Positive = 3
    keep_older: Count = 8
    branch_from: str = ""
    finetune_from: str = ""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    shard_optimizer: bool = False
    steps_per_dispatch: Count = 0  # at most; 0: to suit the device

    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    generator: GeneratorSettings = dataclasses.field(default_factory=GeneratorSettings)
    discriminator: DiscriminatorSettings = dataclasses.field(default_factory=DiscriminatorSettings)
    head: Head = dataclasses.field(default_factory=Circle)
    loss: Loss = dataclasses.field(default_factory=Relativistic)
    evaluation: EvaluationSettings = dataclasses.field(default_factory=EvaluationSettings)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        methods = {name: method_section(name, values[name]) for name in METHOD_SECTIONS if name in values}
        return schema.build(cls, {**values, **methods})

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        return values | {name: {"name": getattr(self, name).name, **values[name]} for name in METHOD_SECTIONS}

    def is_due(self, every: int, step: int) -> bool:
        """Whatever happens at intervals also happens at the last step. An interval of 0 means never."""
        return every > 0 and step > 0 and (step % every == 0 or step == self.steps)

    def fitted(self, num_classes: int) -> "Settings":
        """These settings for data with that many classes: with the widths filled in, and checked as a whole."""
        num_classes = num_classes if self.conditional else 0
        g_widths, d_widths = fitting_widths(self.data.image_size, num_classes)
        fitted = dataclasses.replace(
            self,
            data=dataclasses.replace(self.data, num_classes=num_classes),
            generator=dataclasses.replace(self.generator, widths=self.generator.widths or g_widths),
            discriminator=dataclasses.replace(self.discriminator, widths=self.discriminator.widths or d_widths),
        )
        fitted.check_networks()
        fitted.check_method()
        return fitted

    def check_networks(self) -> None:
        size, g, d = self.data.image_size, self.generator, self.discriminator
        if g.doublings < 1 or d.halvings < 1 or size % 4 or size > 1024:
            raise UserError(
                f"data.image_size={size} does not suit generator.widths={g.widths} and "
                f"discriminator.widths={d.widths}: "
                "each network must resample at least once, and the size must be a multiple of 4, up to 1024."
            )
        g_sizes = [size >> level for level in range(g.architecture == "deconv", g.doublings)][::-1]
        d_sizes = [size >> level for level in range(d.halvings, 0, -1)]
        for name, spec, levels, sizes in (
            ("generator", g, g.doublings, g_sizes),
            ("discriminator", d, d.halvings, d_sizes),
        ):
            if size % (1 << levels):
                raise UserError(
                    f"{name}.widths={spec.widths} resamples {levels} times, so data.image_size must be a multiple of "
                    f"{1 << levels}, not {size}. Set {name}.widths=() to have them fitted."
                )
            even = [value for value in sizes if value % 2 == 0]
            if not set(spec.attention) <= set(even):
                raise UserError(f"{name}.attention={spec.attention} must name resolutions among {listing(even)}.")
        if g.hierarchical and g.latent_size % (g.doublings + 1):
            raise UserError(
                f"With generator.hierarchical, generator.latent_size must be a multiple of {g.doublings + 1}."
            )
        if g.hierarchical and g.conditioning == "table":
            raise UserError("generator.hierarchical cannot feed class tables. Set generator.conditioning=shared.")
        if d.frozen_blocks > len(d.widths):
            raise UserError(f"discriminator.frozen_blocks is {d.frozen_blocks}, but D has {len(d.widths)} blocks.")

    def check_method(self) -> None:
        if self.loss.needs_classifier and not (self.discriminator.classifier and self.data.num_classes):
            raise UserError(f"loss.name={self.loss.name} needs labelled data and discriminator.classifier=True.")
        if self.data.num_classes and self.generator.conditioning == "none" and self.loss.labels_fakes:
            raise UserError(
                "With generator.conditioning=none, G cannot meet its labels. Set conditional=False instead."
            )


def method_section(section: str, values: Any) -> Any:
    """The head or the loss that a config section describes."""
    registry = METHOD_SECTIONS[section]
    if not isinstance(values, Mapping) or values.get("name") not in registry:
        name = values.get("name") if isinstance(values, Mapping) else values
        raise UserError(f"{section}.name must be one of {listing(sorted(registry))}, not {name!r}.")
    options = {key: value for key, value in values.items() if key != "name"}
    return schema.build(registry[values["name"]], options, f"{section}.")
