"""Weights as they lie on the device between iterations: in a few large arrays rather than many small ones.

Adam and the average work element by element, so they take a launch for each array, and so does much of a dispatch.
Packing loses nothing, and checkpoints hold the plain trees.
"""

import dataclasses
import math
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from circlegan_jax.layers.convolutions import from_rows, is_window, to_rows

JOINED_UP_TO = 4096  # elements. A larger leaf keeps an array of its own.


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each leaf of a tree goes."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    joined: tuple[bool, ...]  # whether each is small, and float32
    in_rows: bool  # whether kernels lie as cuDNN wants them

    @classmethod
    def of(cls, tree: Any, in_rows: bool) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        joined = tuple(leaf.size <= JOINED_UP_TO and leaf.dtype == jnp.float32 for leaf in leaves)
        return cls(structure, tuple(leaf.shape for leaf in leaves), joined, in_rows)

    def pack(self, tree: Any) -> "Packed":
        leaves = [to_rows(leaf) if self._turns(leaf.shape) else leaf for leaf in self.structure.flatten_up_to(tree)]
        small = [leaf.ravel() for leaf, joined in zip(leaves, self.joined, strict=True) if joined]
        large = [leaf for leaf, joined in zip(leaves, self.joined, strict=True) if not joined]
        return Packed(jnp.concatenate(small) if small else None, large, self)

    def unpack(self, packed: "Packed") -> Any:
        leaves, large, start = [], iter(packed.large), 0
        for shape, joined in zip(self.shapes, self.joined, strict=True):
            if joined:
                size = math.prod(shape)
                leaf, start = jax.lax.slice_in_dim(packed.joined, start, start + size), start + size
            else:
                leaf = next(large)
            leaves.append(from_rows(leaf, shape) if self._turns(shape) else leaf.reshape(shape))
        return self.structure.unflatten(leaves)

    def _turns(self, shape: tuple[int, ...]) -> bool:
        return self.in_rows and is_window(shape)


@flax.struct.dataclass
class Packed:
    joined: Any  # the small leaves, end to end
    large: list[jax.Array]
    layout: Layout = flax.struct.field(pytree_node=False)


def unpacked(tree: Any) -> Any:
    """`tree`, with every Packed in it as the plain tree that it stands for."""

    def is_packed(node: Any) -> bool:
        return isinstance(node, Packed)

    return jax.tree.map(lambda node: node.layout.unpack(node) if is_packed(node) else node, tree, is_leaf=is_packed)


def packed_like(model: Any, tree: Any) -> Any:
    """`tree`, packed if `model` is."""
    return model.layout.pack(tree) if isinstance(model, Packed) else tree
