"""The feature extractors by name. Each one's scores carry its name, and none stands in for another."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from circlegan_jax.data.pixels.images import as_rgb
from circlegan_jax.evaluation import dinov2, inception, weights
from circlegan_jax.support import hub
from circlegan_jax.support.errors import UserError, listing

INCEPTION_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth"
)
INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
NAMES = ("inception", "inception_torchvision", "dinov2", *(f"dinov2_{size}" for size in dinov2.WIDTHS), "classifier")


@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    name: str
    suffix: str  # of its scores' names
    digest: str  # of its weights
    resize: str  # in words, for the record
    variables: Any = dataclasses.field(repr=False)
    apply: Callable[[Any, jax.Array], tuple[jax.Array, jax.Array | None]]  # uint8 images to features and logits
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray  # on the host, before that


def check_name(name: str, metrics: tuple[str, ...]) -> None:
    if name not in NAMES:
        raise UserError(f"The extractor (evaluation.extractor) must be one of {listing(NAMES)}, not {name!r}.")
    if name.startswith("dinov2") and "is" in metrics:
        raise UserError("DINOv2 has no classifier, so it gives no Inception Score. Leave `is` out of the metrics.")


def pretrained_extractor(name: str, local: str = "") -> Extractor:
    """`local` is a copy of the weights, in place of a download."""
    size = name.partition("_")[2] or "small"
    if local:
        path = weights.local_file(local, "model.safetensors")
    elif name == "inception":
        path = weights.download(INCEPTION_URL, INCEPTION_SHA256)
    else:
        repository = "timm/inception_v3.tv_in1k" if name == "inception_torchvision" else f"facebook/dinov2-{size}"
        path = hub.hub_file(
            repository, "model.safetensors", f"Try again, or fetch its folder and {weights.LOCAL_COPY}."
        )
    try:
        extractor = _inception(name, path) if name.startswith("inception") else _dinov2(size, path)
        probe = extractor.prepare(np.zeros((1, 32, 32, 3), np.uint8))
        jax.eval_shape(extractor.apply, extractor.variables, probe)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} does not hold the weights of {name}: {error}.") from error
    return extractor


def _inception(name: str, path: pathlib.Path) -> Extractor:
    digest, original = weights.sha256(path), name == "inception"
    # Only the published weights give scores that are called plain FID and IS.
    suffix = "_torchvision" if not original else "" if digest == INCEPTION_SHA256 else "_custom"
    variables = inception.fold_norms(weights.read_tensors(path))
    apply = functools.partial(inception.inception, original=original)
    return Extractor(name, suffix, digest, "TensorFlow 1 bilinear to 299", variables, apply, as_rgb)


def _dinov2(size: str, path: pathlib.Path) -> Extractor:
    variables, name = dinov2.fit_positions(weights.read_tensors(path)), f"dinov2_{size}"
    if (width := jnp.size(variables["layernorm.bias"])) != dinov2.WIDTHS[size]:
        raise TypeError(f"they are {width} wide, not {dinov2.WIDTHS[size]}")
    resize = "Pillow bicubic to 224"
    return Extractor(
        name, f"_{name}", weights.sha256(path), resize, variables, dinov2.dinov2, lambda x: dinov2.resize(as_rgb(x))
    )
