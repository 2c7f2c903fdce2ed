"""Which image sizes a network that doubles or halves can make."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

from circlegan_jax.networks.base import Family, Setup, UnsuitableSize
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import size_of

LARGEST = 1024


def doublings_to(setup: Setup) -> int:
    """From the smallest map that doubles up to the image, and is at least 4 pixels on its shorter side."""
    doublings = 0
    while math.gcd(setup.height, setup.width) % (2 << doublings) == 0 and setup.resolution >> doublings >= 8:
        doublings += 1
    return doublings


def rounded_width(width: float, unit: int = 8) -> int:
    return max(round(width / unit), 1) * unit


def check_size(section: str, widths: tuple[int, ...], setup: Setup, levels: int) -> None:
    """`levels` is how often the network resamples."""
    size, common = size_of(setup.height, setup.width), math.gcd(setup.height, setup.width)
    if common % 4 or max(setup.height, setup.width) > LARGEST or (setup.resolution < 8 and levels < 1):
        raise UnsuitableSize(f"data.image_size={size} must have sides that are multiples of 4, from 8 to {LARGEST}.")
    if levels < 1:
        raise UserError(f"{section}.widths={widths} is too short: each network must resample at least once.")
    if common % (1 << levels):
        raise UnsuitableSize(
            f"{section}.widths={widths} resamples {levels} times, so data.image_size must be a multiple of "
            f"{1 << levels}, not {size}. Set {section}.widths=() to have them fitted, or change the size."
        )


def nearest_sizes(setup: Setup, families: Sequence[Family]) -> str:
    """The nearest, or those that tie, in words. A square stays square. Empty if none is near."""
    shrink = min(LARGEST / max(setup.height, setup.width), 1)
    wanted = (setup.height * shrink, setup.width * shrink)
    ranges = [range(max(int(side) // 4 * 4 - 128, 4), int(side) + 132, 4) for side in wanted]
    candidates = zip(*ranges, strict=True) if setup.height == setup.width else itertools.product(*ranges)

    def distance(sides: tuple[int, ...]) -> float:
        return math.dist(sides, wanted)

    def suits(sides: tuple[int, ...]) -> bool:
        with contextlib.suppress(UserError):
            return all(
                family.fitted(dataclasses.replace(setup, height=sides[0], width=sides[1])) for family in families
            )
        return False

    for _, alike in itertools.groupby(sorted(candidates, key=distance), key=distance):
        if found := [str(size_of(*sides)) for sides in alike if suits(sides)]:
            return " or ".join(found)
    return ""
