"""The shipped networks' layers, in each device's fastest form. A network of your own may use them."""

from circlegan_jax.layers.attention import Attention
from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.kernels import LayerStyle
from circlegan_jax.layers.linear import Conv1x1, Conv3x3, Deconv, Dense, Embedding, StridedConv
from circlegan_jax.layers.norms import BatchNorm, ClassBatchNorm, LayerNorm

__all__ = [
    "Attention",
    "Backend",
    "BatchNorm",
    "ClassBatchNorm",
    "Conv1x1",
    "Conv3x3",
    "Deconv",
    "Dense",
    "Embedding",
    "LayerNorm",
    "LayerStyle",
    "StridedConv",
]
