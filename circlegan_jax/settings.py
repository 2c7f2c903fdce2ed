"""A whole config, with its method, and the checks that span several fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from circlegan_jax import schema
from circlegan_jax.errors import UserError, listing
from circlegan_jax.fields import RunSettings
from circlegan_jax.methods import Head, Loss
from circlegan_jax.methods.circle import Circle, Relativistic
from circlegan_jax.specs import fitting_widths

METHOD_SECTIONS: dict[str, Mapping[str, type]] = {"head": Head.registry, "loss": Loss.registry}


@dataclasses.dataclass(frozen=True)
class Settings(RunSettings):
    head: Head = dataclasses.field(default_factory=Circle)
    loss: Loss = dataclasses.field(default_factory=Relativistic)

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
