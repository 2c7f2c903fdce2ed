"""The device mesh. It has one axis, along which batches are split."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

AnyMesh = Mesh | AbstractMesh
AXIS = "batch"


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Over all devices by default, in process order, so that a process holds consecutive rows of each batch."""
    return Mesh(np.array(sorted(devices or jax.devices(), key=lambda device: device.process_index)), (AXIS,))


def replicated(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def split(mesh: AnyMesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))


def split_largest_axis(mesh: AnyMesh, shape: tuple[int, ...]) -> NamedSharding:
    """Replicates what is small, or has no axis that the devices divide."""
    axes = [axis for axis, size in enumerate(shape) if size % mesh.size == 0]
    if len(shape) < 2 or not axes:
        return replicated(mesh)
    return split(mesh, max(axes, key=lambda axis: shape[axis]))


def place(tree: Any, sharding: NamedSharding) -> Any:
    """Puts host values that every process holds onto the devices, with no communication."""
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), arrays)


def agreed(value: float) -> float:
    """The first process's, where all must decide alike."""
    return float(multihost_utils.broadcast_one_to_all(np.float32(value))) if jax.process_count() > 1 else value
