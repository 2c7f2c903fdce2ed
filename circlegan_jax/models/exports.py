"""A model to hand on. Nothing in it is pickled.

README.md, samples.png      the model card, with which the folder is a Hugging Face repository
model.json                  the format version, config, class names, step and checksums; written last
generator.safetensors       G's variables, named by their paths
generator.jaxexport         G and its weights as a `jax.export` program, for any batch size
discriminator.safetensors   on request, for fine-tuning, `embed` and `realness`
"""

import functools
from collections.abc import Sequence
from typing import Any

import flax.errors
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from circlegan_jax.config.privacy import without_private_paths
from circlegan_jax.data.grids import save_image
from circlegan_jax.models.card import model_card
from circlegan_jax.models.design import Design, draw_known
from circlegan_jax.models.sampling import Model
from circlegan_jax.support import files, hub
from circlegan_jax.support.errors import Damaged, UserError, listing
from circlegan_jax.support.hashing import checksum_of, checksum_of_json

FORMAT = "circlegan-export"
FORMAT_VERSION = 1


def is_export(path: files.PathLike) -> bool:
    return hub.is_address(path) or (files.resolve(path) / "model.json").exists()


def write_export(
    model: Model, out: files.PathLike, with_discriminator: bool = False, scores: Sequence[dict[str, Any]] = ()
) -> None:
    discriminator = model.read_discriminator() if with_discriminator else {}
    if with_discriminator and not discriminator:
        raise UserError(f"{model.path} holds no discriminator to export.")
    with files.new_folder(files.resolve(out)) as folder:
        contents = {"generator.safetensors": pack(model.variables), "generator.jaxexport": _program(model)}
        if discriminator:
            contents["discriminator.safetensors"] = pack(discriminator)
        for name, content in contents.items():
            files.write_bytes(folder / name, content)
        save_image(model.grid(), folder / "samples.png")
        files.write_bytes(folder / "README.md", model_card(model, scores, with_discriminator).encode(errors="replace"))
        record = {"step": model.step, "weights": model.weights, "config": without_private_paths(model.config)}
        checksums = {name: checksum_of(content) for name, content in contents.items()}
        record |= {"checksums": checksums | {"model.json": checksum_of_json(record)}}
        names = {"class_names": model.data_class_names}  # They are left unchecked, so that a class can be renamed.
        files.write_json(folder / "model.json", {"format": FORMAT, "format_version": FORMAT_VERSION, **names, **record})


def read_model(path: files.PathLike) -> Model:
    if hub.is_address(path):
        path = hub.hub_folder(
            address := str(path), ["model.json", "generator.safetensors", "discriminator.safetensors"]
        )
        if not is_export(path):
            raise UserError(f"{address} is not an export of circlegan-jax: it has no model.json.")
    folder, record = files.resolve(path), _record(path)
    variables = unpack(folder / "generator.safetensors", record["checksums"].get("generator.safetensors"))
    read_d = functools.partial(_read_discriminator, folder)
    model = Model(
        record["config"], variables, record["class_names"], record["step"], record["weights"], str(folder), read_d
    )
    try:
        classes = model.design.setup.num_classes
        if not record["checksums"]:  # The first release wrote none.
            jax.eval_shape(model.generator, np.zeros((1, model.latent_size), np.float32), np.zeros(1, np.int32))
    except (KeyError, TypeError, flax.errors.FlaxError) as error:
        raise Damaged(f"{folder / 'model.json'} does not describe the weights beside it. Copy it again.") from error
    if classes and classes != len(model.data_class_names):
        raise Damaged(f"{folder / 'model.json'} names {len(model.data_class_names)} classes, but its G has {classes}.")
    return model


def _read_discriminator(path: files.PathLike) -> dict[str, Any]:
    file = files.resolve(path) / "discriminator.safetensors"
    return unpack(file, _record(path)["checksums"].get(file.name)) if file.exists() else {}


def _record(path: files.PathLike) -> dict[str, Any]:
    file = files.resolve(path) / "model.json"
    files.check_version(record := files.read_json(file), FORMAT_VERSION, file.parent)
    if missing := {"class_names", "step", "weights", "config"} - set(record):
        raise Damaged(f"{file} lacks {listing(sorted(missing))}. Copy it again.")
    checksums, checked = record.get("checksums", {}), {name: record[name] for name in ("step", "weights", "config")}
    if checksums.get("model.json") not in (None, checksum_of_json(checked)):
        raise Damaged(f"{file} was edited or damaged. Only its class names may change. Copy it again.")
    return record | {"checksums": checksums}


def pack(variables: dict[str, Any]) -> bytes:
    flat = traverse_util.flatten_dict(variables, sep="/")
    return safetensors.numpy.save({name: np.array(value, order="C") for name, value in flat.items()})


def unpack(path: files.PathLike, checksum: int | None = None) -> dict[str, Any]:
    content = files.resolve(path).read_bytes()
    if checksum not in (None, checksum_of(content)):
        raise Damaged(f"{path} is damaged: its checksum is wrong. Copy it again.")
    try:
        return traverse_util.unflatten_dict(safetensors.numpy.load(content), sep="/")
    except safetensors.SafetensorError as error:
        raise Damaged(f"{path} is damaged: {error}. Copy it again.") from error


def _program(model: Model) -> bytes:
    """(latents, labels) to float32 images in [-1, 1], in the plain convolutions that every platform runs."""
    generator, classes = Design.of(model.config, "any").module, len(model.class_names)
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.ShapeDtypeStruct((batch, model.latent_size), jnp.float32), jax.ShapeDtypeStruct((batch,), jnp.int32)
    draw = jax.jit(lambda z, labels: draw_known(generator, model.variables, z, labels, classes))
    frames = jax.config.jax_traceback_in_locations_limit  # type: ignore[attr-defined]
    try:
        jax.config.update("jax_traceback_in_locations_limit", 0)  # Each operation would name this machine's files.
        return bytes(jax.export.export(draw, platforms=("cpu", "cuda", "tpu"))(*inputs).serialize())
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frames)
