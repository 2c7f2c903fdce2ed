"""DINOv2 (Oquab et al., 2023) as a function of the weights that Hugging Face holds."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from circlegan_jax.data.pixels.images import stack_on_all_cores
from circlegan_jax.layers.convolutions import convolve, matmul

SIZE, PATCH, HEAD_WIDTH = 224, 14, 64
WIDTHS = {"small": 384, "base": 768, "large": 1024, "giant": 1536}
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


def resize(images: np.ndarray) -> np.ndarray:
    """The whole image, with Pillow's bicubic filter, as FD-DINOv2 is defined."""
    return stack_on_all_cores(
        lambda image: np.asarray(Image.fromarray(image).resize((SIZE, SIZE), Image.Resampling.BICUBIC)), images
    )


def bicubic_matrix(size: int, new_size: int) -> np.ndarray:
    """PyTorch's bicubic resize, which has a = -0.75 and no antialiasing. JAX's has a = -0.5."""
    position = (np.arange(new_size) + 0.5) * size / new_size - 0.5
    taps = np.floor(position).astype(int)[:, None] + np.arange(-1, 3)
    d, a = np.abs(position[:, None] - taps), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nts->ns", weights, np.eye(size)[taps.clip(0, size - 1)])


def fit_positions(state: Mapping[str, np.ndarray], size: int = SIZE) -> dict[str, np.ndarray]:
    """The weights, with their position codes resized from the training grid to that of `size` pixels."""
    codes = state["embeddings.position_embeddings"][0]
    side = round((len(codes) - 1) ** 0.5)
    matrix = bicubic_matrix(side, size // PATCH)
    grid = np.einsum("ai,bj,ijc->abc", matrix, matrix, codes[1:].reshape(side, side, -1), optimize=True)
    fitted = np.concatenate([codes[:1], grid.reshape(-1, codes.shape[1])])
    return {
        name: np.asarray(value, np.float32)
        for name, value in {**state, "embeddings.position_embeddings": fitted}.items()
    }


def dinov2(weights: Mapping[str, jax.Array], images: jax.Array) -> tuple[jax.Array, None]:
    """The class token after the last norm, for uint8 RGB images of the size that it was fitted to. It has no logits."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return matmul(x, weights[f"{name}.weight"].T) + weights[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        return (
            jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=1e-6) * weights[f"{name}.weight"]
            + weights[f"{name}.bias"]
        )

    def attention(name: str, x: jax.Array) -> jax.Array:
        parts = (dense(f"{name}.attention.{part}", x) for part in ("query", "key", "value"))
        with jax.default_matmul_precision("float32"):
            mixed = jax.nn.dot_product_attention(*(part.reshape(*x.shape[:2], -1, HEAD_WIDTH) for part in parts))
        return dense(f"{name}.output.dense", mixed.reshape(x.shape))

    def mlp(name: str, x: jax.Array) -> jax.Array:
        if f"{name}.fc1.weight" in weights:
            return dense(f"{name}.fc2", jax.nn.gelu(dense(f"{name}.fc1", x), approximate=False))
        gate, value = jnp.split(dense(f"{name}.weights_in", x), 2, axis=-1)  # the giant model's SwiGLU
        return dense(f"{name}.weights_out", jax.nn.silu(gate) * value)

    projection = "embeddings.patch_embeddings.projection"
    kernel = weights[f"{projection}.weight"].transpose(2, 3, 1, 0)
    x = convolve((images / 255 - MEAN) / DEVIATION, kernel, (0, 0), stride=PATCH) + weights[f"{projection}.bias"]
    x = jnp.concatenate([weights["embeddings.cls_token"].repeat(len(x), 0), jax.lax.collapse(x, 1, 3)], axis=1)
    x += weights["embeddings.position_embeddings"]
    for layer in (f"encoder.layer.{index}" for index in range(sum(name.endswith("norm1.bias") for name in weights))):
        x += weights[f"{layer}.layer_scale1.lambda1"] * attention(f"{layer}.attention", norm(f"{layer}.norm1", x))
        x += weights[f"{layer}.layer_scale2.lambda1"] * mlp(f"{layer}.mlp", norm(f"{layer}.norm2", x))
    return norm("layernorm", x[:, 0]), None
