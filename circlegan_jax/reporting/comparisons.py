"""Figures that set a model's samples beside real images.

The real images are the model's own training data, unless `reference`, `split` and `data_dir` name others. The other
arguments are as in pictures.py.
"""

import os
from typing import Any

import numpy as np

from circlegan_jax.data import grids, writing
from circlegan_jax.data.classes import Classes, class_indices, readable
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.images import Target, is_image_name, to_pixels
from circlegan_jax.data.sources import open_dataset
from circlegan_jax.evaluation.evaluator import Evaluator
from circlegan_jax.evaluation.features import extract
from circlegan_jax.evaluation.neighbours import NEIGHBOURS, copying_ratio, nearest_images
from circlegan_jax.evaluation.reference import Reference, relabelled
from circlegan_jax.evaluation.scoring import chosen_settings
from circlegan_jax.models.projection import Projection
from circlegan_jax.models.sampling import Model
from circlegan_jax.reporting import plots
from circlegan_jax.support import files, outputs
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.sizes import size_of

LEAST_REALS = 32
MOST_PROJECTED, MOST_PAIRS, PAIRS_ACROSS = 10_000, 200, 4


def save_nearest(
    model: Model,
    out: files.PathLike,
    num: int = 10,
    classes: Classes = None,
    seed: int = 0,
    truncation: float | None = None,
    neighbours: int = 5,
    reference: str | None = None,
    split: str | None = None,
    data_dir: str | None = None,
    overwrite: bool = False,
    among: int | None = None,
) -> float:
    """Writes `num` samples, each beside the training images that are nearest to it by pixels, as a check on copying.

    With `among`, it draws that many and shows the `num` that come closest. It returns the samples' median distance to
    their nearest training image, over that of training images to the nearest other one. Far under 1 is copying.
    """
    outputs.check_out(out, "picture", overwrite, [model.config["data"]["source"], reference])
    grids.picture_format(out)
    grids.check_count(num * (neighbours + 1))
    real, count = Reference.of(model, reference, split, data_dir).dataset, max(among or 0, num)
    images, labels = model.as_dataset(count, classes, seed, truncation).read(np.arange(count))
    others = real.read(np.random.RandomState(0).permutation(len(real))[: max(count, LEAST_REALS)])[0]
    queries, flip = np.concatenate([images, others]), model.config["data"]["flip"]
    rows, differences = nearest_images(queries, real, max(neighbours, NEIGHBOURS + 1), mirrored=flip)
    shown = differences[:count, 0].argsort(kind="stable")[:num] if among else np.arange(num)
    lines = [[images[index], *real.read(rows[index, :neighbours])[0]] for index in shown]
    captions = [["sample", *(f"{value:.1f}" for value in differences[index, :neighbours])] for index in shown]
    grids.save_image(grids.table(lines, model.titles(labels[shown]), captions), out)
    return copying_ratio(differences[:count, 0], differences[count:])


def save_projection(
    model: Model,
    images: Any,
    out: files.PathLike,
    classes: Classes = None,
    steps: int = 400,
    seed: int = 0,
    num: int | None = None,
    split: str = "train",
    data_dir: str = "",
) -> Projection:
    """Finds latents for the source `images`, or its first `num`, as `Model.project` does. `out` is a new folder.

    `latents.npz` has `z`, `labels` and `errors`, `results/` has each result, and `pairs.png` shows the first targets
    beside theirs. The source's own labels are not used.
    """
    outputs.check_out(out, "picture", False, [model.config["data"]["source"], isinstance(images, str) and images])
    files.require_empty(folder := files.resolve(out))
    height, width, channels = model.design.setup.image_shape
    if isinstance(images, str | os.PathLike) and is_image_name(os.fspath(images)):
        images = _one_image(images, Target(size_of(height, width), channels))
    source = open_dataset(images, size_of(height, width), channels, split, data_dir, labels="none")
    if (count := min(num or len(source), len(source))) > MOST_PROJECTED:
        raise UserError(f"project takes up to {MOST_PROJECTED:,} images at a time, not {count:,}. Give --num.")
    targets = source.read(np.arange(count))[0]
    found = model.project(targets, classes, steps, seed)
    names = model.titles(found.labels) or ["result"] * count
    starts = range(0, min(count, MOST_PAIRS), PAIRS_ACROSS)
    lines = [range(count)[start : start + PAIRS_ACROSS] for start in starts]
    pictures = [[image for i in line for image in (targets[i], found.images[i])] for line in lines]
    captions = [[text for i in line for text in (f"target {i}", names[i])] for line in lines]
    with files.new_folder(folder) as draft:
        grids.save_image(grids.table(pictures, captions=captions), draft / "pairs.png")
        results = Dataset.of_arrays(found.images, np.zeros(count), [], "")
        writing.write_pngs(results, results.chunks(), draft / "results")
        with files.replacing(draft / "latents.npz") as file:
            np.savez(file, z=found.z, labels=found.labels.astype(np.int64), errors=found.errors)
    return found


def _one_image(path: files.PathLike, target: Target) -> np.ndarray:
    try:
        return to_pixels(files.resolve(path).read_bytes(), target)[None]
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {error}.") from error


def save_tsne(
    model: Model,
    out: files.PathLike,
    num: int = 250,
    classes: Classes = None,
    seed: int = 0,
    truncation: float | None = None,
    reference: str | None = None,
    split: str | None = None,
    data_dir: str | None = None,
    classifier_steps: int | None = None,
    classifier_depth: int | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a t-SNE plot of `num` real and `num` generated images of each class (the first five by default)."""
    outputs.check_out(out, "picture", overwrite, [model.config["data"]["source"], reference])
    grids.picture_format(out)
    if not model.class_names:
        raise UserError("This figure compares classes, and this model is unconditional.")
    chosen = range(min(5, len(model.class_names))) if classes is None else classes
    shown = list(dict.fromkeys(class_indices(chosen, model.class_names)))
    if len(shown) > 10 or not 2 <= num <= 2000:
        raise UserError("This figure shows up to 10 classes, with --num from 2 to 2,000 images of each.")
    source = Reference.of(model, reference, split, data_dir)
    recipe = {"classifier_steps": classifier_steps, "classifier_depth": classifier_depth}
    extractor = Evaluator(
        chosen_settings(model.config["evaluation"], extractor="classifier", **recipe), source
    ).extractor
    real = relabelled(source.dataset, model.class_names, "The real images")
    order = np.random.RandomState(0).permutation(len(real))
    rows = np.concatenate([order[real.labels[order] == label][:num] for label in shown])
    if not len(rows):
        raise UserError(f"{source.source} has no images of these classes.")
    reals = extract(extractor, real.subset(rows), "Real images")
    fakes = extract(extractor, model.as_dataset(num * len(shown), shown, seed, truncation), "Samples")
    names = {label: readable(model.class_names[label]) for label in shown}
    grids.save_image(plots.tsne(reals.values, reals.labels, fakes.values, fakes.labels, names), out)
