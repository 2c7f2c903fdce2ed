"""Every config field but the method's, with its type and its default. It imports no JAX, so a slip is found at once."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Literal

from circlegan_jax.errors import UserError, listing, suggestion
from circlegan_jax.schema import Count, Fraction, Positive, Seed, Share, Weight
from circlegan_jax.specs import GeneratorSpec, TrunkSpec

Augmentation = Literal["color", "translation", "cutout"]
Metric = Literal["fid", "is", "kid", "precision", "recall", "density", "coverage", "class_fid", "gan_train", "gan_test"]
Weights = Literal["averaged", "raw"]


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
class RunSettings:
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
    evaluation: EvaluationSettings = dataclasses.field(default_factory=EvaluationSettings)


def check_known(field: str, known: Collection[str]) -> None:
    if field not in known:
        inside = [name for name in known if name.startswith(f"{field}.")]
        hint = f" Set one of {listing(inside)}." if inside else suggestion(field, known)
        raise UserError(f"The config has no field {field}.{hint}")


def check_spelling(overrides: Iterable[str]) -> None:
    """The fields of `head` and `loss` are the method's own, so they are checked once the config has named it."""
    known = ["head.name", "loss.name"]
    for name, value in dataclasses.asdict(RunSettings()).items():
        known += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) else [name]
    for field in overrides:
        if field.partition(".")[0] not in ("head", "loss"):
            check_known(field, known)
