"""The sections of a config that are not a method's, with each field's type and default."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from circlegan_jax.data.classes import class_list
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.reading import Reading
from circlegan_jax.networks import GeneratorFamily, Setup, TrunkFamily
from circlegan_jax.networks.base import Family
from circlegan_jax.networks.resnet import ResNetGeneratorSpec, ResNetTrunkSpec
from circlegan_jax.support import schema
from circlegan_jax.support.config_files import is_shipped
from circlegan_jax.support.schema import BelowOne, NonNegative, NonNegativeInt, PositiveInt, ZeroToOne
from circlegan_jax.support.sizes import ImageSize, sides

Metric = Literal[
    "fid", "is", "kid", "precision", "recall", "density", "coverage", "nearest", "class_fid",
    "gan_train", "gan_test", "gan_mixed",
]  # fmt: skip
Weights = Literal["averaged", "raw"]


@dataclasses.dataclass(frozen=True)
class DataSettings:
    source: str = ""
    split: str = "train"
    data_dir: str = ""  # TFDS's
    labels: str = ""  # or none, depth:N, leaves, or a table's path
    label_column: str = ""
    classes: Annotated[tuple[str, ...], schema.Parser(class_list)] = ()  # empty for all
    image_size: ImageSize = 32
    channels: Literal[1, 3, 4] = 3
    num_classes: NonNegativeInt = 0  # for dry runs; the data's own count wins
    flip: bool = False
    rules: Literal[1, 2] = 2  # the edition of the rules that read a source

    @classmethod
    def of_run(cls, config: Mapping[str, Any]) -> Self:
        """From a stored config. An export of the first release names no edition of the rules."""
        return schema.build(cls, {"rules": 1} | config["data"], "data.")

    @property
    def reading(self) -> Reading:
        return Reading(self.split, self.data_dir, self.labels, self.label_column, self.classes, self.rules).located()

    @property
    def target(self) -> Target:
        return Target(self.image_size, self.channels)

    @property
    def setup(self) -> Setup:
        return Setup(*sides(self.image_size), self.channels, self.num_classes)


@dataclasses.dataclass(frozen=True)
class PlayerSettings:
    """A network and its optimiser. A config has the fields of both in one section."""

    section: ClassVar[str]
    kind: ClassVar[type[Family]]

    network: Any
    learning_rate: NonNegative = 1e-4
    beta1: BelowOne = 0.5
    beta2: BelowOne = 0.999
    epsilon: NonNegative = 1e-8
    decay_share: ZeroToOne = 1.0  # the rate falls linearly to 0 over this last share of the run

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], sources: Sequence[str] = ()) -> Self:
        """Other families' fields are dropped, since a config that changes its architecture still holds them."""
        family = cls.kind.named(values.get("architecture", "resnet"), f"{cls.section}.architecture", sources)
        own = _names(cls) - {"network"}
        foreign = {name for other in cls.kind.registry.values() for name in _names(other)} - _names(family)
        options = {name: value for name, value in values.items() if name not in {"architecture", *own, *foreign}}
        network = schema.build(family, options, f"{cls.section}.", beside=own)
        return schema.build(
            cls, {name: values[name] for name in own & set(values)} | {"network": network}, f"{cls.section}."
        )

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        return {"architecture": self.network.name, **values.pop("network"), **values}


@dataclasses.dataclass(frozen=True)
class GeneratorSettings(PlayerSettings):
    section, kind = "generator", GeneratorFamily

    network: GeneratorFamily = dataclasses.field(default_factory=ResNetGeneratorSpec)
    batch_multiple: PositiveInt = 1  # G's batch over D's
    average_decay: BelowOne = 0.9999
    orthogonal_penalty: NonNegative = 0.0


@dataclasses.dataclass(frozen=True)
class DiscriminatorSettings(PlayerSettings):
    section, kind = "discriminator", TrunkFamily

    network: TrunkFamily = dataclasses.field(default_factory=ResNetTrunkSpec)
    updates: PositiveInt = 1  # per G update
    classifier: bool = True
    gradient_penalty: NonNegative = 0.0
    frozen_blocks: NonNegativeInt = 0


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    every: NonNegativeInt = 0  # 0: never during training
    metrics: tuple[Metric, ...] = ("fid", "is")  # the first picks the best checkpoint
    extractor: str = "inception"
    extractor_weights: str = ""  # a local copy
    num_samples: PositiveInt = 50_000
    weights: Weights = "averaged"
    # These are left out of the repr, from which released runs took their protocol's digest.
    num_reference: NonNegativeInt = dataclasses.field(default=0, repr=False)  # of real images' features; 0: all
    classifier_schedule: Literal["fitted", "published"] = dataclasses.field(default="fitted", repr=False)
    class_shares: Literal["reference", "equal"] = dataclasses.field(default="reference", repr=False)
    classifier_steps: NonNegativeInt = 0  # 0: the schedule's own
    classifier_depth: Literal[0, 8, 14, 20, 32] = 0  # likewise


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a config came from. It is filled in as the config is loaded."""

    config: str = ""  # the shipped config that it started from
    overrides: tuple[str, ...] = ()  # the fields that were set by name; "*" for all
    code: tuple[str, ...] = ()  # the files and modules that define its classes from outside the package

    def __post_init__(self) -> None:
        # The name is run as a config, and a stored one may come from anyone. So any other than ours counts as none.
        if not is_shipped(self.config):
            object.__setattr__(self, "config", "")


def _names(cls: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}
