"""Dense, convolution and embedding layers in a network's style."""

import flax.linen as nn
import jax

from circlegan_jax.layers.convolutions import Resample, convolve, matmul, pool, upsample
from circlegan_jax.layers.kernels import Style, make_kernel


class Linear(nn.Module):
    features: int
    style: Style
    use_bias: bool = True

    def add_bias(self, x: jax.Array) -> jax.Array:
        return x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype) if self.use_bias else x


class Dense(Linear):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (x.shape[-1], self.features))
        return self.add_bias(matmul(x.astype(self.style.backend.dtype), kernel))


class Conv1x1(Linear):
    """It commutes with resampling, so it always runs on the smaller map."""

    resample: Resample = "same"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (1, 1, x.shape[-1], self.features))
        x = x.astype(self.style.backend.dtype)
        x = self.add_bias(matmul(pool(x) if self.resample == "down" else x, kernel[0, 0]))
        return upsample(x) if self.resample == "up" else x


class Conv3x3(Linear):
    """With nearest upsampling before it or mean pooling after it."""

    resample: Resample = "same"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (3, 3, x.shape[-1], self.features))
        return self.add_bias(self.style.backend.conv3x3(x, kernel, self.resample))


class StridedConv(Linear):
    """Halves the resolution, with TensorFlow's "same" padding."""

    size: int = 4

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (self.size, self.size, x.shape[-1], self.features))
        return self.add_bias(convolve(x.astype(self.style.backend.dtype), kernel, (self.size - 3, 1), stride=2))


class Deconv(Linear):
    """Doubles the resolution: the transpose of StridedConv."""

    size: int = 4

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # An output pixel meets a quarter of the kernel, so weight norm's gain starts at 2.
        kernel = make_kernel(self, self.style, (self.size, self.size, x.shape[-1], self.features), gain=2)
        return self.add_bias(convolve(x.astype(self.style.backend.dtype), kernel, (2, self.size - 2), spread=2))


class LatentDeconv(Linear):
    """An unpadded transposed convolution of a vector, seen as a 1x1 map."""

    size: int = 4

    @nn.compact
    def __call__(self, z: jax.Array) -> jax.Array:
        kernel = make_kernel(self, self.style, (z.shape[-1], self.size, self.size, self.features))
        x = matmul(z.astype(self.style.backend.dtype), kernel.reshape(len(kernel), -1))
        return self.add_bias(x.reshape(z.shape[0], *kernel.shape[1:]))


def class_rows(table: jax.Array, labels: jax.Array) -> jax.Array:
    """Each sample's row. `labels` holds indices (n,), or weights (n, classes) that blend the rows."""
    return table[labels] if labels.ndim == 1 else matmul(labels, table)


class Embedding(nn.Module):
    num_classes: int
    features: int
    style: Style

    @nn.compact
    def __call__(self, labels: jax.Array) -> jax.Array:
        return class_rows(make_kernel(self, self.style, (self.num_classes, self.features)), labels)
