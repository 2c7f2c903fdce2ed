"""An image's size as users write it: 64 for a square, or "96x64" for a width by a height."""

import numbers
import re
from typing import Annotated, Any

from circlegan_jax.support.errors import UserError
from circlegan_jax.support.schema import Parser

Size = int | str


def sides(size: Any) -> tuple[int, int]:
    """(height, width), which is the order of an array's axes."""
    text = str(size) if isinstance(size, str | numbers.Integral) else ""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*(?:[xX\N{MULTIPLICATION SIGN}]\s*([1-9]\d*)\s*)?", text)
    if not match:
        raise UserError(f"An image size is a number, such as 64, or a width by a height, such as 96x64, not {size!r}.")
    return int(match[2] or match[1]), int(match[1])


def size_of(height: int, width: int) -> Size:
    return height if height == width else f"{width}x{height}"


def normalised(size: Any) -> Size:
    return size_of(*sides(size))


ImageSize = Annotated[Size, Parser(normalised)]
