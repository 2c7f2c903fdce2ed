"""Writes a model's samples, and the figures that are drawn from them.

In all of these, `classes` has names or indices, which are taken in turn (all by default). `seed` picks the latents, and
`truncation` keeps them within plus or minus that value. `out` replaces only an earlier output of the same kind,
unless `overwrite` is set, and never the run's data.
"""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from circlegan_jax.data import grids, writing
from circlegan_jax.data.classes import Classes
from circlegan_jax.models.sampling import Model
from circlegan_jax.reporting import attention
from circlegan_jax.support import files, outputs
from circlegan_jax.support.console import forecasting
from circlegan_jax.support.errors import UserError


def save_samples(
    model: Model,
    out: files.PathLike,
    num: int = 64,
    classes: Classes = None,
    seed: int = 0,
    truncation: float | None = None,
    batch_size: int = 256,
    overwrite: bool = False,
    keep: float = 1,
) -> None:
    """Writes `num` samples to a grid (.png, .jpg, .webp), to an .npz, or else to a folder of PNGs by class.

    The other arguments are those of `Model.sample`.
    """
    outputs.check_out(
        out,
        "arrays" if files.resolve(out).suffix.lower() == ".npz" else "picture",
        overwrite,
        [model.config["data"]["source"]],
    )
    path = files.resolve(out)
    is_folder = not path.suffix[1:].isalpha() or path.is_dir() or os.fspath(out).endswith("/")
    if is_grid := not is_folder and path.suffix.lower() != ".npz":
        grids.picture_format(path, also=", .npz, or be a folder")
        grids.check_count(num)
    dataset = model.as_dataset(num, classes, seed, truncation, keep)
    chunks = forecasting(dataset.chunks(batch_size), "Sampling", -(-num // batch_size))
    if path.suffix.lower() == ".npz":
        writing.write_npz(dataset, chunks, path)
    elif is_grid:
        images, labels = map(np.concatenate, zip(*chunks, strict=True))
        grids.save_image(grids.labelled_grid(images, labels, model.class_names), path)
    else:
        writing.write_pngs(dataset, chunks, path)


def save_interpolation(
    model: Model,
    out: files.PathLike,
    num: int = 8,
    classes: Classes = None,
    seed: int = 0,
    truncation: float | None = None,
    between: Literal["latents", "classes", "both"] = "latents",
    frames: int | None = None,
    overwrite: bool = False,
) -> None:
    """Writes `num` paths, with `frames` images from one stop to the next.

    A .png or .jpg has a strip for each path. A .gif or .webp is an animation that goes round four stops.
    """
    outputs.check_out(out, "picture", overwrite, [model.config["data"]["source"]])
    grids.picture_format(out, grids.PICTURES | grids.ANIMATIONS)
    animated = files.resolve(out).suffix.lower() in grids.ANIMATIONS
    frames, stops = frames or (24 if animated else 10), np.array([0, 1, 2, 3, 0] if animated else [0, 1])
    grids.check_count(num * frames)
    if between != "latents" and not model.class_names:
        raise UserError("This model is unconditional, so it has only --between=latents.")
    latents, labels = model.latents(4 * num, seed, truncation).reshape(num, 4, -1), model.labels(num + 4, classes)
    class_stops = 0 * stops if between == "latents" else stops
    latent_stops = 0 * stops if between == "classes" else stops
    paths, titles = [], []
    for index, z in enumerate(latents):
        visited = labels[index + class_stops]
        paths.append(model.interpolate(z[latent_stops], visited if model.class_names else None, frames))
        titles.append(" \N{RIGHTWARDS ARROW} ".join(dict.fromkeys(model.titles(visited))))
    if animated:
        names, moments = model.class_names if between == "latents" else [], np.stack(paths, axis=1)[:-1]
        grids.save_animation([grids.labelled_grid(images, labels[:num], names) for images in moments], out)
    else:
        grids.save_image(grids.table([list(path) for path in paths], titles if model.class_names else []), out)


def save_attention(
    model: Model,
    out: files.PathLike,
    num: int = 6,
    classes: Classes = None,
    seed: int = 0,
    truncation: float | None = None,
    points: Sequence[attention.Point] | None = None,
    resolution: int | None = None,
    overwrite: bool = False,
) -> None:
    """Writes where G's attention looks from each (across, down) point, in its last layer or that of `resolution`."""
    outputs.check_out(out, "picture", overwrite, [model.config["data"]["source"]])
    grids.picture_format(out)
    points = points or attention.DEFAULT_POINTS
    grids.check_count(num * (len(points) + 1))
    z, labels = model.latents(num, seed, truncation), model.labels(num, classes)
    images, maps = attention.attention_maps(model, z, labels, points, resolution)
    grids.save_image(attention.attention_figure(images, maps, points, model.titles(labels)), out)
