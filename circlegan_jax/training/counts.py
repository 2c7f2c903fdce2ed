"""Counts the work in a program that XLA has compiled for a GPU, from its text. Counts are not times."""

import collections
import dataclasses
import math
import re
from typing import NamedTuple

# These name a value that is already there, and launch nothing.
_VIEWS = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}
_LINE = re.compile(r"^ +(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([a-z-]+)\((.*?)\)(?:, (.*))?$", re.MULTILINE)


class Array(NamedTuple):
    item_bytes: float
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True)
class Counts:
    launches: float = 0
    bytes_moved: float = 0  # as if each launch read all of its operands and wrote all of its results
    convolution_flops: float = 0
    missed_gradients: float = 0  # convolutions that stand in for one of cuDNN's gradient routines


def arrays_in(text: str) -> list[Array]:
    """`(bf16[8,4], pred[])` names two."""
    found = re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", text)
    return [Array(int(bits or 8) / 8, tuple(map(int, re.findall(r"\d+", sides)))) for bits, sides in found]


def count(hlo: str, iterations: int = 1) -> Counts:
    """For one of the program's `iterations`. A loop's body counts each time that it runs."""
    found = re.findall(r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL)
    bodies = {"entry" if entry else name: body for entry, name, body in found}
    totals: dict[str, float] = collections.defaultdict(float)

    def add(body: str, times: float) -> None:
        results: dict[str, list[Array]] = {}
        for name, result, operation, operands, attributes in _LINE.findall(body):
            results[name] = arrays_in(result)
            if operation in ("while", "call"):
                trips = re.findall(r'"known_trip_count":\{"n":"(\d+)"', attributes) or [1]
                add(bodies[re.findall(r"(?:body|to_apply)=(%[\w.-]+)", attributes)[0]], times * int(trips[0]))
            elif operation not in _VIEWS and not operation.endswith("-done"):
                read = [array for operand in _distinct(operands) for array in _picked(results, *operand)]
                totals["launches"] += times
                totals["bytes_moved"] += times * sum(x.item_bytes * x.size for x in read + results[name])
                if routine := re.search(r'custom_call_target="__cudnn\$conv(\w+)"', attributes):
                    totals["convolution_flops"] += times * _flops(routine[1], attributes, read, results[name][0])
                    totals["missed_gradients"] += times * _is_missed_gradient(attributes)

    add(bodies["entry"], 1 / iterations)
    return Counts(**totals)


def _distinct(operands: str) -> list[tuple[str, str]]:
    return list(dict.fromkeys(re.findall(r"(%[\w.-]+)#?(\d*)", operands)))


def _picked(results: dict[str, list[Array]], name: str, element: str) -> list[Array]:
    return [results[name][int(element)]] if element else results[name]


def _flops(routine: str, attributes: str, read: list[Array], result: Array) -> int:
    """A multiply and an add for each weight, at each pixel of the forward convolution's output."""
    kernel, output = {"BackwardFilter": (result, read[1]), "BackwardInput": (read[1], read[0])}.get(
        routine, (read[1], result)
    )
    channels = output.shape[re.findall(r"dim_labels=\S+->(\w+)", attributes)[0].index("f")]
    return 2 * kernel.size * output.size // channels


def _is_missed_gradient(attributes: str) -> bool:
    """No layer has a dilated kernel, or one wider than 4: such a window is a feature map."""
    return "_dilate=" in attributes or int(re.findall(r"window=\{size=(\d+)", attributes)[0]) > 4
