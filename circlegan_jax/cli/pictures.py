"""`circlegan sample`, `interpolate`, `nearest` and `attention`."""

import argparse

import numpy as np

from circlegan_jax import files
from circlegan_jax.cli.common import chosen_classes, reference_of
from circlegan_jax.console import progress
from circlegan_jax.data import writing
from circlegan_jax.errors import UserError
from circlegan_jax.evaluation.neighbours import nearest_images
from circlegan_jax.figures import attention as attention_figures
from circlegan_jax.figures import grids
from circlegan_jax.loading import load

MAX_IN_PICTURE = 4096


def _check_picture(count: int) -> None:
    if count > MAX_IN_PICTURE:
        raise UserError(
            f"One picture holds up to {MAX_IN_PICTURE:,} images, not {count:,}. `sample` can write a folder or an .npz."
        )


def sample(args: argparse.Namespace) -> None:
    out = files.resolve(args.out)
    suffix, model = out.suffix.lower(), load(args.workdir, args.step, args.weights)
    dataset = model.as_dataset(args.num, chosen_classes(args, model), args.seed, args.truncation)
    total = -(-args.num // args.batch_size)
    chunks = progress(dataset.chunks(args.batch_size), "Sampling", total=total, unit="batch", delay=1)
    if suffix == ".npz":
        writing.write_npz(dataset, chunks, out)
    elif suffix[1:].isalpha() and not (out.is_dir() or args.out.endswith("/")):
        grids.picture_format(out)
        _check_picture(args.num)
        images, labels = map(np.concatenate, zip(*chunks, strict=True))
        grids.save_image(grids.labelled_grid(images, labels, model.class_names), out)
    else:
        writing.write_pngs(dataset, chunks, out)
    print(f"Wrote {args.num:,} images, from the {model.weights} weights of step {model.step:,}, to {args.out}")


def interpolate(args: argparse.Namespace) -> None:
    """A strip runs from one stop to another. An animation goes round four stops and back to the first."""
    model = load(args.workdir, args.step, args.weights)
    animated = files.resolve(args.out).suffix.lower() in grids.ANIMATIONS
    frames, stops = args.frames or (24 if animated else 10), np.array([0, 1, 2, 3, 0] if animated else [0, 1])
    _check_picture(args.num * frames)
    if args.between != "latents" and not model.class_names:
        raise UserError("This model is unconditional, so it has only --between=latents.")
    latents = model.latents(4 * args.num, args.seed, args.truncation).reshape(args.num, 4, -1)
    labels = model.labels(args.num + 4, chosen_classes(args, model))
    class_stops = 0 * stops if args.between == "latents" else stops
    latent_stops = 0 * stops if args.between == "classes" else stops
    paths, titles = [], []
    for index, z in enumerate(latents):
        classes = labels[index + class_stops]
        paths.append(model.interpolate(z[latent_stops], classes if model.class_names else None, frames))
        titles.append(" \N{RIGHTWARDS ARROW} ".join(dict.fromkeys(model.titles(classes))))
    if animated:
        names = model.class_names if args.between == "latents" else []
        moments = np.stack(paths, axis=1)[:-1]
        grids.save_animation([grids.labelled_grid(images, labels[: args.num], names) for images in moments], args.out)
    else:
        grids.save_image(grids.table([list(path) for path in paths], titles if model.class_names else []), args.out)
    print(f"Wrote {args.out}")


def nearest(args: argparse.Namespace) -> None:
    grids.picture_format(args.out)
    _check_picture(args.num * (args.neighbours + 1))
    model = load(args.workdir, args.step, args.weights)
    classes, real = chosen_classes(args, model), reference_of(args, model).dataset
    images = model.sample(args.num, classes, args.seed, args.truncation)
    rows, differences = nearest_images(images, real, args.neighbours, mirrored=model.config["data"]["flip"])
    lines = [[image, *real.read(found)[0]] for image, found in zip(images, rows, strict=True)]
    captions = [["sample", *(f"{value:.1f}" for value in values)] for values in differences]
    grids.save_image(grids.table(lines, model.titles(model.labels(args.num, classes)), captions), args.out)
    print(f"Wrote {args.out}. Under each training image is its rms difference from the sample, out of 255.")


def attention(args: argparse.Namespace) -> None:
    model, points = load(args.workdir, args.step, args.weights), args.points or attention_figures.DEFAULT_POINTS
    _check_picture(args.num * (len(points) + 1))
    z, labels = model.latents(args.num, args.seed, args.truncation), model.labels(args.num, chosen_classes(args, model))
    images, maps = attention_figures.attention_maps(model, z, labels, points, args.resolution)
    grids.save_image(attention_figures.attention_figure(images, maps, points, model.titles(labels)), args.out)
    print(f"Wrote {args.out}")
