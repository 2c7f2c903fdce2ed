"""Finds the image sizes that networks can make, for one that they cannot."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

from circlegan_jax.networks.base import Family, Setup
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import size_of

LARGEST = 1024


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
