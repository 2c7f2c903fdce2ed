"""What a source offers before its images are decoded."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Record(NamedTuple):
    row: int
    name: str  # for messages
    content: bytes | np.ndarray
    label: int


@dataclasses.dataclass(frozen=True)
class Records:
    scan: Callable[[], Iterator[Record]]  # every row once, in whatever order is quickest to read
    size: int
    class_names: list[str]
    split: str | None = None  # None where the source has no splits
    origin: str = ""  # the first source's name, without its folder
    digest: str | None = None  # None: hash the content while decoding it
    earlier_shapes: tuple[tuple[int, ...], ...] = ()
    labelled_by: str = ""
    notes: tuple[str, ...] = ()
    bits: int | None = 16  # the true depth of its 16-bit files. None: `measure_bits` finds it, should there be any.
    measure_bits: Callable[[], int] = lambda: 16
    refuse_stacks: bool = True
