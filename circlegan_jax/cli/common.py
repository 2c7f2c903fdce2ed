"""Flags that several commands read in the same way."""

import argparse

import jax

from circlegan_jax import files
from circlegan_jax.data.sources import absolute_source, open_dataset
from circlegan_jax.data.tfds_opening import Job
from circlegan_jax.errors import UserError
from circlegan_jax.evaluation.reference import Reference
from circlegan_jax.sampling import Model


def chosen_classes(args: argparse.Namespace, model: Model) -> list[str] | None:
    """Splits at commas, except inside a class's own name."""
    if args.classes is None:
        return None
    parts, chosen = args.classes.split(","), []
    while parts:
        count = next((n for n in range(len(parts), 1, -1) if ",".join(parts[:n]) in model.class_names), 1)
        chosen.append(",".join(parts[:count]).strip())
        parts = parts[count:]
    return chosen


def reference_of(args: argparse.Namespace, model: Model, split: str | None = None) -> Reference:
    """The run's own data, unless the flags name other, at the model's size."""
    data = model.config["data"]
    source, data_dir = args.reference or data["source"], args.data_dir or data["data_dir"]
    split = split or args.split or ("train" if args.reference else data["split"])
    job = Job(files.resolve(args.workdir), jax.process_index(), jax.process_count(), may_write=False)
    try:
        dataset = open_dataset(source, data["image_size"], data["channels"], split, data_dir, job.count == 1, job)
    except UserError as error:
        raise (
            error if args.reference else UserError(f"{error}\nIf the run's data has moved, give --reference.")
        ) from None
    return Reference(dataset, absolute_source(source), data_dir)
