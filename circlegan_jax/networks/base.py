"""What all generators share, and what all discriminator trunks share."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.attention import Attention
from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.blocks import MakeNorm
from circlegan_jax.layers.dropout import dropout
from circlegan_jax.layers.kernels import Style
from circlegan_jax.layers.linear import Embedding, class_rows
from circlegan_jax.layers.norms import BatchNorm, ClassBatchNorm, LayerNorm, ModulatedBatchNorm
from circlegan_jax.specs import GeneratorSpec, NetworkSpec, TrunkSpec


def interleave(real: jax.Array, fake: jax.Array) -> jax.Array:
    """One batch, in which reals and fakes alternate. Unlike concatenation, this moves no image to another device."""
    return jax.lax.collapse(jnp.stack([real, fake], axis=1), 0, 2)


def deinterleave(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
    pairs = batch.reshape(-1, 2, *batch.shape[1:])
    return pairs[:, 0], pairs[:, 1]


class Network(nn.Module):
    spec: NetworkSpec
    backend: Backend

    @property
    def style(self) -> Style:
        return Style(self.spec.kernel_norm, self.spec.init, self.backend)

    @nn.nowrap
    def make_norm(self, kind: type[nn.Module], **options: Any) -> MakeNorm:
        return functools.partial(kind, self.spec.norm_epsilon, backend=self.backend, **options)

    @nn.nowrap
    def recomputable(self, block: type[nn.Module]) -> Any:
        return nn.remat(block) if self.backend.remat else block

    @nn.nowrap
    def attend(self, x: jax.Array) -> jax.Array:
        """Applies attention if the spec asks for it at this resolution."""
        if (size := x.shape[1]) not in self.spec.attention:
            return x
        return self.recomputable(Attention)(self.spec.attention_kind, self.style, name=f"attention{size}")(x)


class Generator(Network):
    """Maps latents and labels to float32 images in [-1, 1]. An unconditional one ignores the labels."""

    spec: GeneratorSpec
    image_size: int
    channels: int
    num_classes: int  # 0 when unconditional

    @nn.compact
    def __call__(self, z: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.tanh(self.draw(*self.condition(z, labels)).astype(jnp.float32))

    def draw(self, z: jax.Array, conditions: list[jax.Array | None]) -> jax.Array:
        """The image before tanh. There is one condition for the norms of each doubling."""
        raise NotImplementedError

    @property
    def conditioning(self) -> str:
        return self.spec.conditioning if self.num_classes else "none"

    @property
    def first_size(self) -> int:
        return self.image_size >> self.spec.doublings

    @property
    def norm(self) -> MakeNorm:
        if self.conditioning == "shared" or self.spec.hierarchical:
            return self.make_norm(ModulatedBatchNorm, style=self.style.linear())
        if self.conditioning == "table":
            return self.make_norm(ClassBatchNorm, num_classes=self.num_classes)
        return self.make_norm(BatchNorm)

    def condition(self, z: jax.Array, labels: jax.Array) -> tuple[jax.Array, list[jax.Array | None]]:
        """Divides z and the labels between the first layer and the norms."""
        spec, condition = self.spec, labels if self.conditioning == "table" else None
        if self.conditioning == "shared":
            style = self.style.linear().plain()
            condition = Embedding(self.num_classes, spec.embedding_size, style, name="embedding")(labels)
        conditions = [condition] * spec.doublings
        if spec.hierarchical:
            z, *parts = jnp.split(z, spec.doublings + 1, axis=1)
            conditions = [part if condition is None else jnp.hstack([condition, part]) for part in parts]
        if self.conditioning == "concat":
            z = jnp.hstack([z, class_rows(jnp.eye(self.num_classes), labels)])
        return z, conditions


class Trunk(Network):
    """Maps images to float32 embeddings. `groups=2` says that reals and fakes alternate in the batch."""

    spec: TrunkSpec
    fakes_only: bool = False  # Gradients are wanted only for the fakes among the images, as in G's update.

    def __call__(self, images: jax.Array, groups: int = 1) -> jax.Array:
        raise NotImplementedError

    @property
    def head_style(self) -> Style:
        return self.style.linear().float32()

    @nn.nowrap
    def norm(self, groups: int) -> MakeNorm:
        if self.spec.norm == "batch":
            return self.make_norm(BatchNorm, leak=self.spec.leak, groups=1 if self.spec.joint_batch else groups)
        if self.spec.norm == "layer":
            return self.make_norm(LayerNorm, leak=self.spec.leak)
        return lambda name: functools.partial(activate, leak=self.spec.leak)

    @nn.nowrap
    def drop(self, x: jax.Array) -> jax.Array:
        return dropout(self.make_rng("dropout"), x, self.spec.dropout) if self.spec.dropout else x

    @nn.nowrap
    def pool(self, x: jax.Array) -> jax.Array:
        x = (x if self.spec.pooling == "mean" else activate(x, self.spec.leak)).astype(jnp.float32)
        return x.sum((1, 2)) if self.spec.pooling == "relu_sum" else x.mean((1, 2))
