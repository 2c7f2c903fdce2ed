"""Figures that set a model's samples beside real images.

The real images are the model's own training data, unless `reference`, `split` and `data_dir` name others. The other
arguments are as in pictures.py.
"""

import numpy as np

from circlegan_jax.data import grids
from circlegan_jax.data.classes import Classes, class_indices, readable
from circlegan_jax.evaluation.evaluator import Evaluator
from circlegan_jax.evaluation.features import extract
from circlegan_jax.evaluation.neighbours import nearest_images
from circlegan_jax.evaluation.reference import Reference, relabelled
from circlegan_jax.evaluation.scoring import chosen_settings
from circlegan_jax.models.sampling import Model
from circlegan_jax.reporting import plots
from circlegan_jax.support import files, outputs
from circlegan_jax.support.errors import UserError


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
) -> None:
    """Writes `num` samples, each beside the training images that are nearest to it by pixels, as a check on copying."""
    outputs.check_out(out, "picture", overwrite, [model.config["data"]["source"], reference])
    grids.picture_format(out)
    grids.check_count(num * (neighbours + 1))
    real, images = Reference.of(model, reference, split, data_dir).dataset, model.sample(num, classes, seed, truncation)
    rows, differences = nearest_images(images, real, neighbours, mirrored=model.config["data"]["flip"])
    lines = [[image, *real.read(found)[0]] for image, found in zip(images, rows, strict=True)]
    captions = [["sample", *(f"{value:.1f}" for value in values)] for values in differences]
    grids.save_image(grids.table(lines, model.titles(model.labels(num, classes)), captions), out)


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
