"""Counts the work in a program that XLA has compiled for a GPU, from its text. Counts are not times."""

import collections
import dataclasses
import math
import re
from typing import NamedTuple

# These name a value that is already there, and launch nothing.
_VIEWS = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}
_LINE = re.compile(r"^ +(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([a-z-]+)\((.*?)\)(?:, (.*))?$", re.MULTILINE)
# A cuDNN routine is a call of its own up to jax 0.12.1, and lies inside a fusion after that.
_ROUTINE = re.compile(r'(?:custom_call_target="__cudnn\$conv|convolution_kind=)(\w+)')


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

    def add(body: str, times: float, fused: bool = False) -> None:
        results: dict[str, list[Array]] = {}
        for name, result, operation, operands, attributes in _LINE.findall(body):
            results[name] = arrays_in(result)
            inner = [bodies[called] for called in re.findall(r"(?:body|calls|to_apply)=(%[\w.-]+)", attributes)]
            if operation in ("while", "call"):
                trips = re.findall(r'"known_trip_count":\{"n":"(\d+)"', attributes) or [1]
                add(inner[0], times * int(trips[0]), fused)
            elif operation not in _VIEWS and not operation.endswith("-done"):
                read = [array for operand in _distinct(operands) for array in _picked(results, *operand)]
                if not fused:
                    totals["launches"] += times
                    totals["bytes_moved"] += times * sum(x.item_bytes * x.size for x in read + results[name])
                if operation == "fusion" and "convolution_kind=" in inner[0]:
                    add(inner[0], times, fused=True)
                if routine := _ROUTINE.search(attributes):
                    totals["convolution_flops"] += times * _flops(routine[1], attributes, read, results[name][0])
                    totals["missed_gradients"] += times * _is_missed_gradient(routine[1], attributes)

    add(bodies["entry"], 1 / iterations)
    return Counts(**totals)


def _distinct(operands: str) -> list[tuple[str, str]]:
    return list(dict.fromkeys(re.findall(r"(%[\w.-]+)#?(\d*)", operands)))


def _picked(results: dict[str, list[Array]], name: str, element: str) -> list[Array]:
    return [results[name][int(element)]] if element else results[name]


def _flops(routine: str, attributes: str, read: list[Array], result: Array) -> int:
    """A multiply and an add for each weight, at each pixel of the forward convolution's output."""
    kernel, output = read[1], result
    if routine in ("BackwardFilter", "wgrad"):
        kernel, output = result, read[1]
    elif routine in ("BackwardInput", "dgrad"):
        output = read[0]
    # A call keeps the forward convolution's labels. A fusion labels its own operands.
    left, right, out = re.findall(r"dim_labels=(\w+)_(\w+)->(\w+)", attributes)[0]
    axis = {"wgrad": right.index("o"), "dgrad": left.index("f")}.get(routine, out.index("f"))
    return 2 * kernel.size * output.size // output.shape[axis]


def _is_missed_gradient(routine: str, attributes: str) -> bool:
    """No layer has a dilated kernel, or one wider than 4: such a window is a feature map."""
    odd = "_dilate=" in attributes or int(re.findall(r"window=\{size=(\d+)", attributes)[0]) > 4
    return odd and routine not in ("wgrad", "dgrad")
