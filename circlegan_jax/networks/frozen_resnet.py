"""timm's ResNet-18, frozen, as plain functions of its weights."""

import functools
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from circlegan_jax.layers.activations import activate
from circlegan_jax.layers.backend import Backend
from circlegan_jax.layers.frozen_convolutions import form_of, frozen_conv, shifted, to_cells
from circlegan_jax.support import hub
from circlegan_jax.support.errors import UserError

REPOSITORY = "timm/resnet18.a1_in1k"
WIDTHS = (64, 128, 256, 512)  # of the four stages, at strides 4, 8, 16 and 32
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
OFFLINE = (
    f"On a machine with a network, run `hf download {REPOSITORY} model.safetensors --local-dir resnet18`, copy that "
    "folder here, and give --config.discriminator.pretrained=resnet18.\n"
    "The best config that needs no download is --config=folder:pixels."
)
Weights = dict[str, dict[str, Any]]  # by layer


def kernel_shapes(stages: int) -> dict[str, tuple[int, ...]]:
    """Each convolution by timm's name for it."""
    shapes: dict[str, tuple[int, ...]] = {"conv1": (7, 7, 3, 64)} if stages else {}
    for stage, (before, width) in enumerate(zip((64, *WIDTHS), WIDTHS[:stages], strict=False), 1):
        shapes |= {f"layer{stage}.{block}.conv{conv}": (3, 3, width, width) for block in (0, 1) for conv in (1, 2)}
        if stage > 1:
            shapes[f"layer{stage}.0.conv1"] = (3, 3, before, width)
            shapes[f"layer{stage}.0.downsample.0"] = (1, 1, before, width)
    return shapes


def read_weights(source: str, stages: int) -> Weights:
    """From a Hugging Face repository's name, or a local copy of it. Each batch norm is folded into its convolution."""
    path = pathlib.Path(source).expanduser()
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.exists():
        path = hub.hub_file(source, "model.safetensors", OFFLINE)
    weights = {}
    try:
        tensors = safetensors.numpy.load_file(path)
        for name, shape in kernel_shapes(stages).items():
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            kernel = np.broadcast_to(tensors[f"{name}.weight"].transpose(2, 3, 1, 0), shape) * scale
            weights[name] = {
                "kernel": kernel,
                "bias": tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"],
            }
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} does not hold timm's ResNet-18 ({error}).\n{OFFLINE}") from error
    return weights


def laid_out(weights: Weights, backend: Backend) -> Weights:
    """As `feature_maps` takes them."""
    forms = {}
    for name, layer in weights.items():
        kernel, bias = layer["kernel"], layer["bias"]
        if name == "conv1":
            kernel, bias = _stem_on_cells(kernel), jnp.tile(bias, 4)
        form = form_of(kernel, _stride(name), backend.platform == "cpu", backend.frozen_dtype)
        forms[name] = form | {"bias": bias}
    return forms


def feature_maps(forms: Weights, images: jax.Array, stages: int) -> list[jax.Array]:
    """The end of each stage, for RGB images in [-1, 1] whose sides are multiples of the last stage's stride."""

    def conv(name: str, x: jax.Array) -> jax.Array:
        y = frozen_conv(x, forms[name], _stride(name))
        return y + forms[name]["bias"].astype(y.dtype)

    x, maps = _pooled(conv("conv1", to_cells(((images + 1) / 2 - MEAN) / DEVIATION, 4))), []
    for stage in range(1, stages + 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            skip = conv(f"{block}.downsample.0", x) if f"{block}.downsample.0" in forms else x
            x = activate(skip + conv(f"{block}.conv2", activate(conv(f"{block}.conv1", x))))
        maps.append(x)
    return maps


def _stride(name: str) -> int:
    return 2 if name.endswith((".0.conv1", "downsample.0")) and not name.startswith("layer1") else 1


def _stem_on_cells(kernel: jax.Array) -> jax.Array:
    """The 7x7 kernel of stride 2, as a 3x3 one from cells of 4x4 pixels to cells of 2x2."""
    phases = [jnp.pad(kernel, ((1 + i, 4 - i), (1 + j, 4 - j), (0, 0), (0, 0))) for i in (0, 2) for j in (0, 2)]
    return jnp.concatenate(phases, 3).reshape(3, 4, 3, 4, 3, -1).swapaxes(1, 2).reshape(3, 3, 48, -1)


# Each phase of a cell, and the shifts that bring it into a window: a window also takes in the previous cell's far edge.
_IN_WINDOW = [[(down, across) for down in range(i + 1) for across in range(j + 1)] for i in (0, 1) for j in (0, 1)]


@jax.custom_vjp
def _pooled(cells: jax.Array) -> jax.Array:
    """ReLU, then the maximum of each 3x3 window at stride 2, of a map in cells of 2x2."""
    phases = zip(jnp.split(cells, 4, -1), _IN_WINDOW, strict=True)
    candidates = [shifted(x, *shift) for x, shifts in phases for shift in shifts]
    return jnp.maximum(functools.reduce(jnp.maximum, candidates), 0)


def _unpooled(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array]:
    cells, y = saved
    dy = jnp.where(y > 0, dy, 0)
    phases = [
        sum(jnp.where(x == shifted(y, -down, -across), shifted(dy, -down, -across), 0) for down, across in shifts)
        for x, shifts in zip(jnp.split(cells, 4, -1), _IN_WINDOW, strict=True)
    ]
    return (jnp.concatenate(phases, -1),)  # type: ignore[arg-type]


_pooled.defvjp(lambda cells: (y := _pooled(cells), (cells, y)), _unpooled)
