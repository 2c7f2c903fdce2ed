"""Numbers that change as a run goes on."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import jax.numpy as jnp
import optax

from circlegan_jax.support import schema
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.schema import ZeroToOne


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Takes a field from its own value to `to`, between two shares of the run."""

    to: float = 0.0
    shape: Literal["linear", "cosine"] = "linear"
    begin: ZeroToOne = 0.0
    end: ZeroToOne = 1.0

    def value(self, start: Any, progress: Any) -> Any:
        """`progress` is the share of the run that is done."""
        falling = optax.linear_schedule(1.0, 0.0, 1) if self.shape == "linear" else optax.cosine_decay_schedule(1.0, 1)
        return self.to + (start - self.to) * falling(jnp.clip((progress - self.begin) / (self.end - self.begin), 0, 1))


def read_schedules(values: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Schedule]]:
    """Each dotted field with its schedule, from a section that is nested as the config is."""
    place = ".".join(("schedules", *path))
    if not isinstance(values, Mapping):
        raise UserError(f"{place} must be a section, such as {{'to': 0.1}}, not {values!r}.")
    if len(path) < (3 if path[:1] == ("regularisers",) else 2):
        for name, inner in sorted(values.items()):
            yield from read_schedules(inner, (*path, name))
        return
    schedule = schema.build(Schedule, values, f"{place}.")
    if schedule.end <= schedule.begin:
        raise UserError(f"{place}.end must be above its begin, {schedule.begin}.")
    yield ".".join(path), schedule
