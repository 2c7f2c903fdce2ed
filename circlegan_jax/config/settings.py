"""A whole config, typed and checked."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_type_hints

from flax import traverse_util

from circlegan_jax.config.schedules import Schedule, read_schedules
from circlegan_jax.config.sections import (
    DataSettings,
    DiscriminatorSettings,
    EvaluationSettings,
    GeneratorSettings,
    Origin,
)
from circlegan_jax.layers import Dense
from circlegan_jax.methods import Head, Loss, Regulariser
from circlegan_jax.methods.augment import Augmentation, DiffAugment
from circlegan_jax.methods.base import Objective
from circlegan_jax.methods.circle import Circle, Relativistic
from circlegan_jax.methods.discriminator import Discriminator
from circlegan_jax.methods.penalties import GradientPenalty, OrthogonalPenalty
from circlegan_jax.networks import Setup, TrunkFamily
from circlegan_jax.networks.base import UnsuitableSize
from circlegan_jax.networks.features import PIXEL_CODES
from circlegan_jax.networks.sizing import nearest_sizes
from circlegan_jax.support import schema
from circlegan_jax.support.choices import Choice
from circlegan_jax.support.errors import UserError, suggestion
from circlegan_jax.support.schema import NonNegative, NonNegativeInt, PositiveInt, Seed


def _minutes(value: Any) -> float | str:
    with contextlib.suppress(TypeError, ValueError):
        if value == "auto" or (0 <= (value := float(value)) < math.inf):
            return value
    raise UserError(f"Give a number of minutes, such as 10, or auto, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every field of a config. docs/configs.md says what each means."""

    steps: PositiveInt = 300_000
    minutes: Annotated[float | str, schema.Parser(_minutes)] = 0.0  # picks `steps`; "auto" suits the device
    scale: Annotated[float, schema.Rule("above 0", lambda value: value > 0)] = 1.0  # of widths that are left open
    batch_size: PositiveInt = 64
    seed: Seed = 0
    conditional: bool = True  # use the labels, if the data has any
    augment: tuple[Augmentation, ...] = ()
    fake_labels: Literal["uniform", "real"] = "uniform"
    simultaneous: bool = False  # one pass of one batch serves both updates

    log_every: PositiveInt = 100
    sample_every: PositiveInt = 5_000
    checkpoint_every: PositiveInt = 5_000
    checkpoint_minutes: NonNegative = 15.0  # also save at the first log step after this long; 0: never
    keep_last: PositiveInt = 3
    keep_older: NonNegativeInt = 8
    branch_from: str = ""
    finetune_from: str = ""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    shard_optimizer: bool = False
    steps_per_dispatch: NonNegativeInt = 0  # at most; 0: to suit the device

    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    generator: GeneratorSettings = dataclasses.field(default_factory=GeneratorSettings)
    discriminator: DiscriminatorSettings = dataclasses.field(default_factory=DiscriminatorSettings)
    head: Head = dataclasses.field(default_factory=Circle)
    loss: Loss = dataclasses.field(default_factory=Relativistic)
    regularisers: tuple[Regulariser, ...] = ()
    schedules: tuple[tuple[str, Schedule], ...] = ()  # each with its dotted field
    evaluation: EvaluationSettings = dataclasses.field(default_factory=EvaluationSettings)
    origin: Origin = dataclasses.field(default_factory=Origin)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """From nested plain values. Absent fields take their defaults, and a wrong one raises UserError."""
        values, sources = dict(values), values.get("origin", {}).get("code", ())
        for player in (GeneratorSettings, DiscriminatorSettings):
            values[player.section] = player.from_dict(_section(values, player.section), sources)
        for section, kind in (("head", Head), ("loss", Loss)):
            if section in values:
                options = _section(values, section)
                values[section] = _built(kind, options.pop("name", None), options, section, sources)
        named = _section(values, "regularisers")
        values["regularisers"] = [
            _built(Regulariser, name, _section(named, name), f"regularisers.{name}", sources) for name in sorted(named)
        ]
        schedules = tuple(read_schedules(values.pop("schedules", {})))
        settings = dataclasses.replace(schema.build(cls, values), schedules=schedules)
        settings._check_schedules()
        return settings

    def to_dict(self) -> dict[str, Any]:
        """Nested plain values, as `from_dict` takes them."""
        chosen: list[Choice] = [self.generator.network, self.discriminator.network, self.head, *self.objectives]
        code = tuple(sorted({choice.source for choice in chosen} - {""}))
        schedules = {field: dataclasses.asdict(schedule) for field, schedule in self.schedules}
        return dataclasses.asdict(self) | {
            "generator": self.generator.to_dict(),
            "discriminator": self.discriminator.to_dict(),
            "head": {"name": self.head.name, **dataclasses.asdict(self.head)},
            "loss": {"name": self.loss.name, **dataclasses.asdict(self.loss)},
            "regularisers": {part.name: dataclasses.asdict(part) for part in self.regularisers},
            "schedules": traverse_util.unflatten_dict(schedules, sep="."),
            "origin": dataclasses.asdict(self.origin) | {"code": code},
        }

    def to_fields(self) -> dict[str, Any]:
        """Each value by its dotted name."""
        return traverse_util.flatten_dict(self.to_dict(), sep=".", keep_empty_nodes=True)

    @property
    def setup(self) -> Setup:
        return dataclasses.replace(self.data.setup, scale=self.scale, code_size=self.generator.network.code_size)

    @property
    def is_unsized(self) -> bool:
        """Whether G's widths are left for a budget, a source or the data to decide."""
        return not getattr(self.generator.network, "widths", True)

    def discriminator_module(self, setup: Setup) -> Discriminator:
        d = self.discriminator
        style = d.network.head_style(setup.backend)
        classifier = Dense(setup.num_classes, style) if d.classifier and setup.num_classes else None
        head = self.head.module(setup.num_classes, style)
        observer = self.observing.observer(setup)
        return Discriminator(d.network.module(setup), head, classifier, observer, self.observing is d.network)

    @property
    def observing(self) -> TrunkFamily:
        """The family of D's frozen part. Where the trunk has none, codes come from the pixels."""
        own = self.discriminator.network
        return PIXEL_CODES if self.generator.network.code_size and not own.observer(self.setup) else own

    @property
    def objectives(self) -> list[Objective]:
        """The loss and every regulariser, with those that have a field of their own in another section."""
        parts: list[Objective] = [self.loss, DiffAugment(self.augment)]
        if "discriminator.gradient_penalty" in dict(self.schedules) or self.discriminator.gradient_penalty:
            parts.append(GradientPenalty(self.discriminator.gradient_penalty))
        if "generator.orthogonal_penalty" in dict(self.schedules) or self.generator.orthogonal_penalty:
            parts.append(OrthogonalPenalty(self.generator.orthogonal_penalty))
        return [*parts, *self.regularisers]

    def is_due(self, every: int, step: int) -> bool:
        """Whatever happens at intervals also happens at the last step. An interval of 0 means never."""
        return every > 0 and step > 0 and (step % every == 0 or step == self.steps)

    def at(self, progress: Any) -> Self:
        """With each scheduled number as it is when that share of the run is done. `progress` may be traced."""
        for field, schedule in self.schedules:
            self = self.with_number(field, schedule.value(getattr(*self._holder(field)), progress))
        return self

    def with_number(self, field: str, value: Any) -> Self:
        """With a field of a section replaced, and not checked, so that the value may be traced."""
        holder, name = self._holder(field)
        section, changed = field.partition(".")[0], dataclasses.replace(holder, **{name: value})
        if section == "regularisers":
            changed = tuple(changed if part is holder else part for part in self.regularisers)
        return dataclasses.replace(self, **{section: changed})

    def fitted(self, num_classes: int) -> Self:
        """These settings for data with that many classes: with the networks fitted to it, and checked as a whole."""
        data = dataclasses.replace(self.data, num_classes=num_classes if self.conditional else 0)
        family, setup = self.generator.network, dataclasses.replace(self, data=data).setup
        family = dataclasses.replace(family, code_size=min(family.code_size, family.latent_size - 1))
        try:
            g = dataclasses.replace(self.generator, network=family.fitted(setup))
            d = dataclasses.replace(self.discriminator, network=self.discriminator.network.fitted(setup))
        except UnsuitableSize as error:
            near = nearest_sizes(setup, (self.generator.network, self.discriminator.network))
            raise UserError(f"{error} The nearest that these networks can make is {near}." if near else error) from None
        if d.frozen_blocks:
            d.network.freeze({}, d.frozen_blocks, setup)  # It refuses blocks that it lacks.
        if self.loss.needs_classifier and not (d.classifier and data.num_classes):
            raise UserError(f"loss.name={self.loss.name} needs labelled data and discriminator.classifier=True.")
        if data.num_classes and not g.network.uses_labels and self.loss.labels_fakes:
            raise UserError(
                "With generator.conditioning=none, G cannot meet its labels. Set conditional=False instead."
            )
        self._check_pairing()
        evaluation = self.evaluation
        is_asked = {"*", "evaluation.extractor"} & set(self.origin.overrides)
        if d.network.pretrained_on_imagenet and evaluation.extractor == "inception" and not is_asked:
            metrics = tuple(name for name in evaluation.metrics if name != "is") or ("fid",)
            evaluation = dataclasses.replace(
                evaluation, extractor="dinov2_small", extractor_weights="", metrics=metrics
            )
        return dataclasses.replace(self, data=data, generator=g, discriminator=d, evaluation=evaluation)

    def _check_pairing(self) -> None:
        has_codes = bool(self.generator.network.code_size)
        if has_codes and self.fake_labels != "real":
            raise UserError("Codes need fake_labels=real, since each fake is drawn for a real image.")
        for part in self.objectives:
            if part.needs_codes and not has_codes:
                raise UserError(f"regularisers.{part.name} needs codes. Set generator.code_size, or its weights to 0.")
        if self.simultaneous and max(self.discriminator.updates, self.generator.batch_multiple) > 1:
            raise UserError("With simultaneous=True, discriminator.updates and generator.batch_multiple must be 1.")

    def check_sound(self) -> None:
        """Refuses fitted settings that would train, but not do what they say. A run that exists may go on."""
        g, d = self.generator.network, self.discriminator
        if self.data.num_classes and g.uses_labels and not (d.classifier or self.head.sees_labels):
            raise UserError(
                f"With head.name={self.head.name} as it is, and no classifier, D never sees a label, "
                "so G would not learn the classes. Set discriminator.classifier=True, or conditional=False."
            )
        for part in self.objectives:
            if part.per_image and (self.head.couples_batch or d.network.mixes_images):
                raise UserError(
                    f"{part.name} needs each image's own gradient, but this D mixes the images of a batch. "
                    "Use discriminator.norm=layer or none, and head.name=linear or sphere."
                )
            if part.needs_features and not d.network.pretrained_on_imagenet:
                raise UserError(
                    f"regularisers.{part.name} as it is works on pretrained features, and this D has none. "
                    "Use --config=folder:pixels, or for a pull on pixels, set regularisers.pull.pixels=10."
                )
        if self.simultaneous and self.head.holds_norms and d.network.mixes_images:
            raise UserError(
                "With simultaneous updates, G's pass through D's batch norms is also D's, so it cannot hold their "
                "statistics. Set simultaneous=False, discriminator.norm=layer, or head.hold=rms."
            )
        if self.remat and not (g.recomputes or d.network.recomputes):
            raise UserError(
                f"remat has nothing to recompute in the {g.name} and {d.network.name} networks. Leave it out."
            )

    def _holder(self, field: str) -> tuple[Any, str]:
        place, _, name = field.rpartition(".")
        return self._schedulable_sections()[place], name

    def _schedulable_sections(self) -> dict[str, Any]:
        sections = {name: getattr(self, name) for name in ("generator", "discriminator", "head", "loss")}
        return sections | {f"regularisers.{part.name}": part for part in self.regularisers}

    def _check_schedules(self) -> None:
        """A network's own numbers shape its program, and `decay_share` is a schedule itself."""
        hints = {
            f"{place}.{name}": hint
            for place, section in self._schedulable_sections().items()
            if self.schedules
            for name, hint in get_type_hints(type(section), include_extras=True).items()
            if isinstance(getattr(section, name, None), float) and name != "decay_share"
        }
        for field, schedule in self.schedules:
            if field not in hints:
                raise UserError(
                    f"{field} cannot follow a schedule. Only the floats of an optimiser, the head, the loss or a "
                    f"regulariser can.{suggestion(field, hints)}"
                )
            schema.checked(schedule.to, hints[field], f"schedules.{field}.to")


def _section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := values.get(name, {}), Mapping):
        raise UserError(f"{name} must be a section, such as {{'FIELD': VALUE}}, not {section!r}.")
    return dict(section)


def _built(kind: type[Choice], name: Any, options: Mapping[str, Any], place: str, sources: Sequence[str]) -> Any:
    field = "Each name in regularisers" if kind is Regulariser else f"{place}.name"
    return schema.build(kind.named(name, field, sources), options, f"{place}.")
