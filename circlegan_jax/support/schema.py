"""Builds frozen dataclasses from plain values, checking each value against its annotation."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from circlegan_jax.support.errors import UserError, listing, suggestion


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a field, for `Annotated`. `wording` ends the sentence "It must be..."."""

    wording: str
    holds: Callable[[Any], bool]


@dataclasses.dataclass(frozen=True)
class Parser:
    """For `Annotated`, where a field has several spellings. `parse` gives the value, or raises UserError."""

    parse: Callable[[Any], Any]


PositiveInt = Annotated[int, Rule("at least 1", lambda value: value >= 1)]
NonNegativeInt = Annotated[int, Rule("0 or more", lambda value: value >= 0)]
Seed = Annotated[int, Rule("from 0 to 4294967295", lambda value: 0 <= value < 2**32)]
NonNegative = Annotated[float, Rule("0 or more", lambda value: value >= 0)]
BelowOne = Annotated[float, Rule("at least 0 and below 1", lambda value: 0 <= value < 1)]
ZeroToOne = Annotated[float, Rule("from 0 to 1", lambda value: 0 <= value <= 1)]

_SCALARS: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: ((str, os.PathLike), "text"),
}


def build[T](cls: type[T], values: Mapping[str, Any], prefix: str = "", beside: Iterable[str] = ()) -> T:
    """An instance of the dataclass `cls`. Absent fields take their defaults.

    `prefix` places it in messages, which may also suggest the names `beside` its own.
    """
    hints = get_type_hints(cls, include_extras=True)
    fields = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    for name in values:
        if name not in fields:
            hint = suggestion(prefix + name, (prefix + field for field in (*fields, *beside)))
            raise UserError(f"The config has no field {prefix}{name}.{hint}")
    return cls(**{name: checked(value, hints[name], prefix + name) for name, value in values.items()})


def checked(value: Any, hint: Any, name: str) -> Any:
    """`value` as the type `hint`, or an error that calls it `name`."""

    def refuse(wanted: str) -> UserError:
        return UserError(f"{name} must be {wanted}, not {value!r}.")

    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated and isinstance(arguments[1], Parser):
        try:
            return arguments[1].parse(value)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    if origin is Annotated:
        value = checked(value, arguments[0], name)
        if not arguments[1].holds(value):
            raise refuse(arguments[1].wording)
        return value
    if origin is Literal:
        if value not in arguments:
            raise refuse(f"one of {listing(arguments)}")
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise refuse("a tuple")
        return tuple(checked(item, arguments[0], f"Each item of {name}") for item in value)
    if dataclasses.is_dataclass(hint):
        return value if isinstance(value, hint) else build(hint, value, f"{name}.")  # type: ignore[arg-type]
    if hint not in _SCALARS:
        raise UserError(f"{name} has type {hint}. A config field is a bool, int, float, str, Literal or tuple[X, ...].")
    accepted, wording = _SCALARS[hint]
    if not isinstance(value, accepted) or (isinstance(value, bool) and hint is not bool):
        raise refuse(wording)
    if hint is float and not math.isfinite(value):
        raise refuse(wording)
    return hint(value)
