"""What the modules of the shipped families share: norms, attention, conditioning, dropout and pooling."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.attention import Attention
from circlegan_jax.layers.blocks import MakeNorm
from circlegan_jax.layers.dropout import dropout
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Embedding, class_rows
from circlegan_jax.layers.norms import BatchNorm, ClassBatchNorm, LayerNorm, ModulatedBatchNorm
from circlegan_jax.networks.base import Setup
from circlegan_jax.networks.specs import GeneratorSpec, StackSpec, TrunkSpec


class Network(nn.Module):
    spec: StackSpec
    built_for: Setup

    @property
    def style(self) -> LayerStyle:
        return self.spec.style(self.built_for.backend)

    @nn.nowrap
    def make_norm(self, kind: type[nn.Module], **options: Any) -> MakeNorm:
        return functools.partial(kind, self.spec.norm_epsilon, backend=self.built_for.backend, **options)

    @nn.nowrap
    def recomputable(self, block: type[nn.Module]) -> Any:
        return nn.remat(block) if self.built_for.backend.remat else block

    @nn.nowrap
    def attend(self, x: jax.Array) -> jax.Array:
        """Applies attention if the spec asks for it at this resolution."""
        if (size := min(x.shape[1:3])) not in self.spec.attention:
            return x
        return self.recomputable(Attention)(self.spec.attention_kind, self.style, name=f"attention{size}")(x)


class Generator(Network):
    """Maps latents and labels to float32 images in [-1, 1]. An unconditional one ignores the labels."""

    spec: GeneratorSpec

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.tanh(self.draw(*self.condition(z, labels)).astype(jnp.float32))

    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        """The image before tanh. There is one condition for the norms of each doubling."""
        raise NotImplementedError

    @property
    def conditioning(self) -> str:
        return self.spec.conditioning if self.built_for.num_classes else "none"

    @property
    def first_sides(self) -> tuple[int, int]:
        return self.built_for.height >> self.spec.doublings, self.built_for.width >> self.spec.doublings

    @property
    def norm(self) -> MakeNorm:
        if self.conditioning == "shared" or self.spec.hierarchical:
            return self.make_norm(ModulatedBatchNorm, style=self.style.linear())
        if self.conditioning == "table":
            return self.make_norm(ClassBatchNorm, num_classes=self.built_for.num_classes)
        return self.make_norm(BatchNorm)

    def condition(self, z: jax.Array, labels: jax.Array) -> tuple[jax.Array, list[jax.Array | None]]:
        """Divides z and the labels between the first layer and the norms."""
        spec, condition = self.spec, labels if self.conditioning == "table" else None
        if self.conditioning == "shared":
            style = self.style.linear().plain()
            condition = Embedding(self.built_for.num_classes, spec.embedding_size, style, name="embedding")(labels)
        conditions = [condition] * spec.doublings
        if spec.hierarchical:
            z, *parts = jnp.split(z, spec.doublings + 1, axis=1)
            conditions = [part if condition is None else jnp.hstack([condition, part]) for part in parts]
        if self.conditioning == "concat":
            z = jnp.hstack([z, class_rows(jnp.eye(self.built_for.num_classes), labels)])
        return z, conditions


class Trunk(Network):
    """Maps images to float32 embeddings."""

    spec: TrunkSpec

    @property
    def norm(self) -> MakeNorm:
        if self.spec.norm == "batch":
            groups = 2 if self.built_for.paired and not self.spec.joint_batch else 1
            return self.make_norm(BatchNorm, leak=self.spec.leak, groups=groups, held=self.built_for.held_norms)
        if self.spec.norm == "layer":
            return self.make_norm(LayerNorm, leak=self.spec.leak)
        return lambda name: functools.partial(activate, leak=self.spec.leak)

    @nn.nowrap
    def drop(self, x: jax.Array) -> jax.Array:
        return (
            dropout(self.make_rng("dropout"), x, self.spec.dropout)
            if self.spec.dropout and self.built_for.training
            else x
        )

    @nn.nowrap
    def pool(self, x: jax.Array) -> jax.Array:
        x = (x if self.spec.pooling == "mean" else activate(x, self.spec.leak)).astype(jnp.float32)
        return x.sum((1, 2)) if self.spec.pooling == "relu_sum" else x.mean((1, 2))
