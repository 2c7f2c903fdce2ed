"""Dense, convolution and embedding layers in a network's style."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from circlegan_jax.layers.convolutions import Resample, matmul, pool, upsample
from circlegan_jax.layers.kernels import LayerStyle, make_kernel

Parts = tuple[jax.Array, jax.Array | None]  # a layer's product, and its bias


def spread(values: jax.Array, over: jax.Array) -> jax.Array:
    """Float32 values in a map's shape and dtype. Rounding comes last, so that their gradient is a float32 sum."""
    return jnp.broadcast_to(values, over.shape).astype(over.dtype)


def biased(x: jax.Array, *biases: jax.Array | None) -> jax.Array:
    present = [bias for bias in biases if bias is not None]
    return x + spread(sum(present[1:], present[0]), x) if present else x


class AffineLayer(nn.Module):
    """A product with a kernel, plus a bias. `features` is the number of output channels. A subclass gives `product`."""

    features: int
    style: LayerStyle
    use_bias: bool = True
    # A batch norm will take this layer's bias away again, so its gradient is 0 and training can leave it out.
    cancelled: bool = dataclasses.field(default=False, kw_only=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        return biased(*self.parts(x))

    @nn.compact
    def parts(self, x: jax.Array) -> Parts:
        product = self.product(x.astype(self.style.backend.dtype))
        bias = self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else None
        # Stored statistics are those of maps with the bias in them.
        stored = self.is_mutable_collection("statistics") or not self.scope.is_collection_empty("statistics")  # type: ignore[union-attr]
        return product, None if self.cancelled and not stored else bias

    def product(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError


class Dense(AffineLayer):
    """A fully connected layer on the last axis."""

    def product(self, x: jax.Array) -> jax.Array:
        return matmul(x, make_kernel(self, self.style, (x.shape[-1], self.features)))


class Conv1x1(AffineLayer):
    """A 1x1 convolution of NHWC maps. It commutes with resampling, so it always runs on the smaller map."""

    resample: Resample = "same"

    def product(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (1, 1, x.shape[-1], self.features))
        x = matmul(pool(x) if self.resample == "down" else x, kernel[0, 0])
        return upsample(x) if self.resample == "up" else x


class Conv3x3(AffineLayer):
    """A 3x3 convolution of NHWC maps. `resample` puts nearest upsampling before it, or mean pooling after it."""

    resample: Resample = "same"

    def product(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (3, 3, x.shape[-1], self.features))
        return self.style.backend.conv3x3(x, kernel, self.resample)


class StridedConv(AffineLayer):
    """Halves the resolution, with TensorFlow's "same" padding."""

    size: int = 4

    def product(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (self.size, self.size, x.shape[-1], self.features))
        return self.style.backend.halve(x, kernel, (self.size - 3, 1))


class Deconv(AffineLayer):
    """Doubles the resolution: the transpose of StridedConv."""

    size: int = 4

    def product(self, x: jax.Array) -> jax.Array:
        # An output pixel meets a quarter of the kernel, so weight norm's gain starts at 2.
        kernel = make_kernel(self, self.style, (self.size, self.size, x.shape[-1], self.features), gain=2)
        return self.style.backend.double(x, kernel, (self.size - 3, 1))


class LatentDeconv(AffineLayer):
    """An unpadded transposed convolution of a vector, seen as a 1x1 map."""

    sides: tuple[int, int] = (4, 4)

    def product(self, z: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (z.shape[-1], *self.sides, self.features))
        return matmul(z, kernel.reshape(len(kernel), -1)).reshape(z.shape[0], *kernel.shape[1:])


def class_rows(table: jax.Array, labels: jax.Array) -> jax.Array:
    """Each sample's row. `labels` holds indices (n,), or weights (n, classes) that blend the rows."""
    many = not jax.export.is_symbolic_dim(labels.size) and labels.size > 2048
    if labels.ndim == 1 and many and len(table) <= 128:
        # A lookup's gradient adds rows one at a time, and on a GPU so many would queue for so few classes.
        labels = nn.one_hot(labels, len(table), dtype=table.dtype)
    return table[labels] if labels.ndim == 1 else matmul(labels, table)


class Embedding(nn.Module):
    """A learnt vector for each class."""

    num_classes: int
    features: int
    style: LayerStyle

    @nn.compact
    def __call__(self, labels: jax.Array) -> jax.Array:
        return class_rows(make_kernel(self, self.style, (self.num_classes, self.features)), labels)
