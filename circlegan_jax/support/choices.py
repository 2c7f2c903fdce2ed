"""The base of everything that a config chooses by name: heads, losses, regularisers and families of networks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from circlegan_jax.support import user_code
from circlegan_jax.support.errors import UserError, listing


@dataclasses.dataclass(frozen=True)
class Choice:
    """A frozen dataclass whose fields are config fields. `class Mine(Kind, name="mine")` registers it."""

    name: ClassVar[str]
    registry: ClassVar[dict[str, Any]]  # Each kind has its own.
    source: ClassVar[str] = ""  # where it is defined, if outside the package

    def __init_subclass__(cls, name: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if name:
            cls.name, cls.source, cls.registry[name] = name, user_code.source_of(cls), cls

    @classmethod
    def named(cls, name: Any, field: str, sources: Sequence[str] = ()) -> type[Self]:
        """The class of that name. `sources` are where a stored config says that its classes came from."""
        if str(name) not in cls.registry:
            user_code.import_trusted(sources)
        if str(name) not in cls.registry:
            origin = f"This was made with {listing(sources)}. " if sources else ""
            raise UserError(
                f"{field} must be one of {listing(sorted(cls.registry))}, not {name!r}.\n"
                f"{origin}For a class of your own, give its file as --code=FILE, or from Python, import it first."
            )
        return cls.registry[name]
