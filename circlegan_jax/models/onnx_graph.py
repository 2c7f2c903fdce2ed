"""Translates a JAX function into an ONNX graph, one primitive at a time. The batch size stays free."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.export
import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from circlegan_jax.support.errors import UserError

OPSET = 18
(BATCH,) = jax.export.symbolic_shape("batch")

SAME_MEANING = {
    **{
        name: name.capitalize()
        for name in [
            "abs",
            "add",
            "and",
            "ceil",
            "cos",
            "div",
            "erf",
            "exp",
            "floor",
            "log",
            "max",
            "min",
            "mul",
            "neg",
            "not",
        ]
    },
    **{name: name.capitalize() for name in ["or", "pow", "sign", "sin", "sqrt", "sub", "tanh"]},
    **dict.fromkeys(("copy", "copy_p", "name", "stop_gradient"), "Identity"),
    **{"add_any": "Add", "logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual"},
}
REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


class Graph:
    """Values are known by their names. Each `on_PRIMITIVE` takes an equation, its inputs and its parameters."""

    def __init__(self, batched_input: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.batch = self.node("Shape", batched_input, end=1)

    def node(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name := f"c{len(self.constants)}"))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, sizes: Sequence[Any]) -> str:
        """A vector of whole numbers, any of which may be a multiple of the batch size."""
        slopes = [size // BATCH if jax.export.is_symbolic_dim(size) else 0 for size in sizes]
        fixed = self.constant([size - slope * BATCH for size, slope in zip(sizes, slopes, strict=True)], np.int64)
        return self.node("Add", fixed, self.node("Mul", self.sizes(slopes), self.batch)) if any(slopes) else fixed

    def reshape(self, x: str, shape: Sequence[Any]) -> str:
        return self.node("Reshape", x, self.sizes([-1 if jax.export.is_symbolic_dim(size) else size for size in shape]))

    def call(self, function: Callable[..., Any], shapes: Sequence[Any], inputs: Sequence[str]) -> str:
        (output,) = self.follow(jax.make_jaxpr(function)(*shapes), inputs)
        return output

    def follow(self, program: Any, inputs: Sequence[str]) -> list[str]:
        jaxpr, constants = getattr(program, "jaxpr", program), map(self.constant, getattr(program, "consts", ()))
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atom: Any) -> str:
            return self.constant(atom.val, atom.aval.dtype) if hasattr(atom, "val") else names[atom]

        for equation in jaxpr.eqns:
            outputs = self.translate(equation, [read(atom) for atom in equation.invars])
            names.update(zip(equation.outvars, [outputs] if isinstance(outputs, str) else outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def translate(self, equation: Any, inputs: list[str]) -> str | list[str]:
        name, params = equation.primitive.name, equation.params
        if name in SAME_MEANING:
            return self.node(SAME_MEANING[name], *inputs)
        if name in REDUCTIONS:
            return self.node(REDUCTIONS[name], *inputs, self.sizes(params["axes"]), keepdims=0, noop_with_empty_axes=1)
        if name in CALLS:
            return self.follow(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if name in ("reshape", "squeeze"):
            return self.reshape(inputs[0], equation.outvars[0].aval.shape)
        if not hasattr(self, f"on_{name}"):
            raise _untranslatable(name)
        return getattr(self, f"on_{name}")(equation, *inputs, **params)

    def finish(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> GraphProto:
        """With only what the outputs need."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self.constants if constant.name in needed]
        return helper.make_graph(nodes[::-1], "generator", inputs, outputs, constants)

    def on_convert_element_type(self, _: Any, x: str, new_dtype: Any, **__: Any) -> str:
        return self.cast(x, new_dtype)

    def on_rsqrt(self, _: Any, x: str, **__: Any) -> str:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def on_square(self, _: Any, x: str) -> str:
        return self.node("Mul", x, x)

    def on_integer_pow(self, _: Any, x: str, y: int) -> str:
        return self.node("Pow", x, self.constant(y, np.float32))

    def on_ne(self, _: Any, x: str, y: str) -> str:
        return self.node("Not", self.node("Equal", x, y))

    def on_select_n(self, _: Any, condition: str, if_false: str, if_true: str) -> str:
        return self.node("Where", self.cast(condition, bool), if_true, if_false)

    def on_iota(self, _: Any, dtype: Any, shape: Any, dimension: int, **__: Any) -> str:
        line = np.arange(shape[dimension], dtype=dtype).reshape(-1, *[1] * (len(shape) - dimension - 1))
        return self.node("Expand", self.constant(line), self.sizes(shape))

    def on_broadcast_in_dim(self, equation: Any, x: str, shape: Any, broadcast_dimensions: Any, **_: Any) -> str:
        own = dict(zip(broadcast_dimensions, equation.invars[0].aval.shape, strict=True))
        return self.node("Expand", self.reshape(x, [own.get(axis, 1) for axis in range(len(shape))]), self.sizes(shape))

    def on_transpose(self, _: Any, x: str, permutation: Sequence[int]) -> str:
        return self.node("Transpose", x, perm=list(map(int, permutation)))

    def on_concatenate(self, _: Any, *parts: str, dimension: int) -> str:
        return self.node("Concat", *parts, axis=dimension)

    def on_stack(self, _: Any, *parts: str, axis: int) -> str:
        return self.node("Concat", *(self.node("Unsqueeze", part, self.sizes([axis])) for part in parts), axis=axis)

    def on_slice(self, _: Any, x: str, start_indices: Any, limit_indices: Any, strides: Any) -> str:
        axes = range(len(start_indices))
        return self.node("Slice", x, *map(self.sizes, (start_indices, limit_indices, axes, strides or [1] * len(axes))))

    def on_split(self, _: Any, x: str, sizes: Sequence[int], axis: int) -> list[str]:
        spans = zip(np.cumsum(sizes) - sizes, np.cumsum(sizes), strict=True)
        return [self.node("Slice", x, *map(self.sizes, ([start], [end], [axis]))) for start, end in spans]

    def on_rev(self, _: Any, x: str, dimensions: Sequence[int]) -> str:
        last, past_first = [-1] * len(dimensions), [-(2**62)] * len(dimensions)
        return self.node("Slice", x, *map(self.sizes, (last, past_first, dimensions, last)))

    def on_pad(self, _: Any, x: str, value: str, padding_config: Any) -> str:
        before, after, between = zip(*padding_config, strict=True)
        if any(between):
            raise _untranslatable("padding between elements")
        return self.node("Pad", x, self.sizes([*before, *after]), value)

    def on_gather(self, equation: Any, x: str, at: str, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> str:
        axes, shape = dimension_numbers.start_index_map, equation.invars[0].aval.shape
        if equation.invars[1].aval.ndim == 1:  # Where a size is free, JAX writes a plain slice this way.
            starts, sizes = self.cast(at, np.int64), self.sizes([slice_sizes[axis] for axis in axes])
            x = self.node("Slice", x, starts, self.node("Add", starts, sizes), self.sizes(axes))
        elif tuple(axes) == (0,) and tuple(slice_sizes) == (1, *shape[1:]):
            x = self.node("Gather", x, at)
        else:
            raise _untranslatable("indexing by an array along any axis but the first")
        return self.reshape(x, equation.outvars[0].aval.shape)

    def on_dot_general(self, equation: Any, x: str, y: str, dimension_numbers: Any, **_: Any) -> str:
        """As one stack of matrix products."""
        (summed, stacked), matrices = dimension_numbers, []
        for side, value in enumerate((x, y)):
            shape = equation.invars[side].aval.shape
            free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *stacked[side])]
            groups = (stacked[side], summed[side], free) if side else (stacked[side], free, summed[side])
            turned = self.on_transpose(None, value, [axis for group in groups for axis in group])
            sizes = [np.prod([1, *(shape[axis] for axis in group)], dtype=object) for group in groups]
            matrices.append(self.reshape(turned, sizes if stacked[side] else sizes[1:]))
        return self.reshape(self.node("MatMul", *matrices), equation.outvars[0].aval.shape)

    def on_conv_general_dilated(self, equation: Any, x: str, kernel: str, dimension_numbers: Any, **conv: Any) -> str:
        map_order, kernel_order, output_order = dimension_numbers
        x, kernel = self.on_transpose(None, x, map_order), self.on_transpose(None, kernel, kernel_order)
        before, after = map(np.array, zip(*conv["padding"], strict=True))
        groups, strides, dilations = conv["feature_group_count"], conv["window_strides"], conv["rhs_dilation"]
        if max(conv["lhs_dilation"]) == 1:
            pads = [*before.tolist(), *after.tolist()]
            y = self.node("Conv", x, kernel, pads=pads, strides=strides, dilations=dilations, group=groups)
        elif max(groups, *strides, *dilations) == 1:
            # ONNX takes the kernel of the convolution that this one transposes, and pads by all of its reach.
            reach = np.array(equation.invars[1].aval.shape)[list(kernel_order[2:])] - 1
            sides = range(2, len(kernel_order))
            kernel = self.on_rev(None, self.on_transpose(None, kernel, [1, 0, *sides]), sides)
            y = self.node("ConvTranspose", x, kernel, strides=conv["lhs_dilation"])
            y = self.node("Pad", y, self.sizes([0, 0, *(before - reach), 0, 0, *(after - reach)]))
        else:
            raise _untranslatable("a grouped or dilated transposed convolution")
        return self.on_transpose(None, y, np.argsort(output_order).tolist())


def _untranslatable(operation: str) -> UserError:
    return UserError(
        f"This generator uses {operation}, which the ONNX export cannot translate. "
        "Export to a folder instead: its generator.jaxexport holds any JAX program."
    )
