"""A model to hand on. Nothing in it is pickled.

model.json                  the format version, config, class names and step; written last
generator.safetensors       G's variables, named by their paths
generator.jaxexport         G and its weights as a `jax.export` program, for any batch size
discriminator.safetensors   on request, for fine-tuning
"""

from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from circlegan_jax.models.sampling import Design, Model
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError

FORMAT = "circlegan-export"
FORMAT_VERSION = 1


def is_export(path: files.PathLike) -> bool:
    return (files.resolve(path) / "model.json").exists()


def write_export(model: Model, out: files.PathLike, discriminator: dict[str, Any] | None = None) -> None:
    folder = files.resolve(out)
    files.require_empty(folder)
    contents = {
        "generator.safetensors": pack(model.variables),
        "generator.jaxexport": bytes(_program(model).serialize()),
    }
    if discriminator:
        contents["discriminator.safetensors"] = pack(discriminator)
    for name, content in contents.items():
        files.write_bytes(folder / name, content)
    record = {
        "class_names": model.data_class_names,
        "step": model.step,
        "weights": model.weights,
        "config": model.config,
    }
    files.write_json(folder / "model.json", {"format": FORMAT, "format_version": FORMAT_VERSION, **record})


def read_model(path: files.PathLike) -> Model:
    folder = files.resolve(path)
    record = files.read_json(folder / "model.json")
    files.check_version(record, FORMAT_VERSION, folder)
    variables = unpack(folder / "generator.safetensors")
    return Model(record["config"], variables, record["class_names"], record["step"], record["weights"], str(folder))


def read_discriminator(path: files.PathLike) -> dict[str, Any]:
    file = files.resolve(path) / "discriminator.safetensors"
    return unpack(file) if file.exists() else {}


def pack(variables: dict[str, Any]) -> bytes:
    flat = traverse_util.flatten_dict(variables, sep="/")
    return safetensors.numpy.save({name: np.array(value, order="C") for name, value in flat.items()})


def unpack(path: files.PathLike) -> dict[str, Any]:
    try:
        return traverse_util.unflatten_dict(safetensors.numpy.load(files.resolve(path).read_bytes()), sep="/")
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}. Copy it again.") from error


def _program(model: Model) -> jax.export.Exported:
    """(latents, labels) to float32 images in [-1, 1], in the plain convolutions that every platform runs."""
    generator = Design.of(model.config, "any").module
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.ShapeDtypeStruct((batch, model.latent_size), jnp.float32), jax.ShapeDtypeStruct((batch,), jnp.int32)
    draw = jax.jit(lambda z, labels: generator.apply(jax.tree.map(jnp.asarray, model.variables), z, labels))
    return jax.export.export(draw, platforms=("cpu", "cuda", "tpu"))(*inputs)
