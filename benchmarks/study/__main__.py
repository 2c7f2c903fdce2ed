"""Trains a list of methods over several seeds, scores them alike, and writes a table and a figure.

    python -m benchmarks.study conditional --base=cifar10 --out=runs/conditional

The base config sets the scale: the data, the widths, the batch, the compute of a run and the number of samples.
Run it again to resume. Several copies of one command share its methods between them.
"""

import argparse
import contextlib
import dataclasses
import pathlib
import sys

import numpy as np
from filelock import FileLock, Timeout

from benchmarks.study import summary
from benchmarks.study.judge import Judge
from benchmarks.study.plans import PLANS
from benchmarks.study.records import hold_to_terms, kept
from benchmarks.study.runs import Entrant
from circlegan_jax import UserError, open_dataset
from circlegan_jax.cli.parser import positive
from circlegan_jax.config import load_settings
from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.sources import open_source
from circlegan_jax.data.splits import MissingSplit
from circlegan_jax.evaluation.classifier import PUBLISHED, accuracy
from circlegan_jax.evaluation.reference import Reference, relabelled
from circlegan_jax.support import files, runtime
from circlegan_jax.support.errors import listing


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.study", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("plan", choices=PLANS)
    parser.add_argument("--base", default="quickstart:circlegan", help="a config, by name or path")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="FIELD=VALUE", help="change the base")
    parser.add_argument("--out", type=lambda text: pathlib.Path(text).expanduser(), required=True)
    parser.add_argument("--methods", help="those to train now, with commas (default: all of the plan's)")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--test", help="held-out images (default: the source's test split)")
    parser.add_argument("--images", type=positive, help="train the GANs on only so many, spread over the classes")
    parser.add_argument("--max_updates", type=positive, help="of D for each of G (default: as in each paper)")
    parser.add_argument("--judge_steps", type=positive, help="for the classifier of reals (default: as for GAN-train)")
    return parser.parse_args(arguments)


def make_judge(base: Settings, args: argparse.Namespace) -> Judge:
    data = base.data
    train = open_source(data.source, data.target, data.reading)
    if not train.class_names:
        raise UserError(f"A study scores with a classifier, so it needs labelled data, unlike {data.source}.")
    if args.test:
        try:
            test = open_dataset(args.test, data.image_size, data.channels, "test", data.data_dir)
        except MissingSplit:  # It holds only the held-out images.
            test = open_dataset(args.test, data.image_size, data.channels, data_dir=data.data_dir)
        test = relabelled(test, train.class_names, "The test images")
    elif held_out := Reference(train, data.source, data.reading).labelled_test:
        test = held_out
    else:
        raise UserError(f"{data.source} has no labelled test split. Give held-out images with --test.")
    recipe = PUBLISHED.changed_by(base.evaluation)
    return Judge(train, test, dataclasses.replace(recipe, steps=args.judge_steps or recipe.steps), recipe)


def spread_over_classes(dataset: Dataset, count: int) -> Dataset:
    """A fixed random choice, as even among the classes as their sizes allow."""
    shuffled = np.random.RandomState(0).permutation(len(dataset))
    place_in_class = np.empty(len(dataset), int)
    for label in range(len(dataset.class_names)):
        rows = shuffled[dataset.labels[shuffled] == label]
        place_in_class[rows] = np.arange(len(rows))
    return dataset.subset(np.sort(np.argsort(place_in_class, kind="stable")[:count]))


def on_subset(base: Settings, subset: Dataset, path: pathlib.Path) -> Settings:
    if not path.exists():
        images, labels = subset.read(np.arange(len(subset)))
        with files.replacing(path) as file:
            np.savez(file, images=images, labels=labels, class_names=subset.class_names)
    return dataclasses.replace(base, data=dataclasses.replace(base.data, source=str(path)))


def score_real_images(judge: Judge, count: int, with_gan_train: bool) -> dict[str, float]:
    """What a perfect generator would score."""
    images = judge.train.subset(np.sort(np.random.RandomState(0).permutation(len(judge.train))[:count]))
    scores = judge.score(images) | {"gan_test": accuracy(judge.extractor, judge.test)}  # It has learnt `images`.
    return scores | ({"gan_train": judge.gan_train(images)} if with_gan_train else {})


def run(args: argparse.Namespace) -> None:
    plan, base = PLANS[args.plan], load_settings(args.base, args.set)
    names = args.methods.split(",") if args.methods else list(plan.methods)
    if unknown := [name for name in names if name not in plan.methods]:
        raise UserError(f"The methods of this plan are {listing(plan.methods)}, not {listing(unknown)}.")
    if ignored := [item for item in args.set if plan.ignores(item.partition("=")[0]) or item.startswith("seed=")]:
        raise UserError(f"Each run of this plan has its own value in place of {listing(ignored)}.")
    runtime.tune_process()
    judge = make_judge(base, args)
    for name in names:  # A mistake is refused before anything is written.
        plan.methods[name].settings(base, args.max_updates).fitted(len(judge.train.class_names))
    terms = {name: getattr(args, name) for name in ("plan", "images", "max_updates", "judge_steps")}
    terms |= base.to_dict() | {"training set": judge.train.digest, "test set": judge.test.digest}
    hold_to_terms(args.out, terms)
    if args.images:
        base = on_subset(base, spread_over_classes(judge.train, args.images), args.out / "subset.npz")

    count, with_gan_train = base.evaluation.num_samples, "gan_train" in plan.metrics
    reals = kept(args.out / "reals.json", lambda: score_real_images(judge, count, with_gan_train))
    for name in names:
        with contextlib.suppress(Timeout), FileLock(args.out / f".{name}.lock", blocking=False):
            entrant = Entrant(args.out / name, plan, plan.methods[name], base, args.max_updates, judge)
            files.write_json(args.out / name / "result.json", entrant.result(args.seeds))
    print(summary.write(args.out, plan, reals))


def main(arguments: list[str] | None = None) -> None:
    try:
        run(parse(arguments))
    except UserError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
