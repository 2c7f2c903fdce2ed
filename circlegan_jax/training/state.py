"""The whole training state, as one pytree. Noise and data order follow from the seed and `step`."""

import dataclasses
import functools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.gan import GAN, Variables
from circlegan_jax.training.packing import Layout, packed_like, unpacked


@flax.struct.dataclass
class Player:
    params: Any  # Variables, or in the step, Packed
    buffers: Any  # likewise: every other collection, such as spectral norm's vectors or frozen weights
    adam: optax.ScaleByAdamState

    @classmethod
    def create(cls, variables: Variables) -> "Player":
        buffers = {name: tree for name, tree in variables.items() if name != "params" and tree}
        return cls(variables["params"], buffers, optax.scale_by_adam().init(variables["params"]))

    @property
    def variables(self) -> Variables:
        return {"params": unpacked(self.params), **unpacked(self.buffers)}

    def packed(self, in_rows: bool) -> "Player":
        pack = Layout.of(self.params, in_rows).pack
        adam = self.adam._replace(mu=pack(self.adam.mu), nu=pack(self.adam.nu))
        return Player(pack(self.params), Layout.of(self.buffers, False).pack(self.buffers), adam)

    def to_tree(self) -> Variables:
        return self.variables | {"adam": self.adam._asdict()}

    @classmethod
    def from_tree(cls, tree: Variables) -> "Player":
        buffers = {name: inner for name, inner in tree.items() if name not in ("params", "adam")}
        return cls(tree["params"], buffers, optax.ScaleByAdamState(**tree["adam"]))


@flax.struct.dataclass
class State:
    step: jax.Array  # iterations done
    generator: Player
    discriminator: Player  # with the head's variables, and the method's own values
    average: Any  # of G's params

    @classmethod
    def create(cls, g: Variables, d: Variables) -> "State":
        return cls(jnp.zeros((), jnp.int32), Player.create(g), Player.create(d), g["params"])

    def packed(self, in_rows: bool) -> "State":
        """As the step holds it. `packing.unpacked` undoes this."""
        g, d = self.generator.packed(in_rows), self.discriminator.packed(in_rows)
        return State(self.step, g, d, packed_like(g.params, self.average))

    def with_derived(self, derived: Variables) -> "State":
        """With D's "derived" collection replaced, or with none."""
        buffers = {name: tree for name, tree in self.discriminator.buffers.items() if name != "derived"} | derived
        return dataclasses.replace(self, discriminator=dataclasses.replace(self.discriminator, buffers=buffers))

    def to_tree(self) -> Variables:
        """Nested dicts, as a checkpoint holds them."""
        players = {"generator": self.generator.to_tree(), "discriminator": self.discriminator.to_tree()}
        return {"step": self.step, **players, "average": self.average}

    @classmethod
    def from_tree(cls, tree: Variables) -> "State":
        g, d = Player.from_tree(tree["generator"]), Player.from_tree(tree["discriminator"])
        return cls(tree["step"], g, d, tree["average"])


def _fresh_state(gan: GAN, seed: jax.Array) -> State:
    return State.create(*gan.init(jax.random.key(seed)))


@functools.cache
def abstract_state(gan: GAN, mesh: meshes.AnyMesh) -> State:
    """The state's shapes and shardings, with nothing allocated."""
    return laid_out(jax.eval_shape(functools.partial(_fresh_state, gan), jnp.uint32(0)), gan, mesh)


def laid_out(shapes: State, gan: GAN, mesh: meshes.AnyMesh) -> State:
    """Gives a state's shapes, packed or not, their shardings."""

    def placed(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        sharded = gan.settings.shard_optimizer and jax.tree_util.GetAttrKey("adam") in path
        sharding = meshes.split_largest_axis(mesh, leaf.shape) if sharded else meshes.replicated(mesh)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map_with_path(placed, shapes)


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def initial_state(gan: GAN, mesh: meshes.AnyMesh) -> State:
    create = jax.jit(
        functools.partial(_fresh_state, gan),
        out_shardings=shardings_of(abstract_state(gan, mesh)),
        compiler_options=gan.backend.run_once_options,
    )
    return create(jnp.uint32(gan.settings.seed))
