"""`prepare`: decodes any source once, into a folder that is a faster source."""

import contextlib
import dataclasses
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

from etils import epath
from filelock import FileLock

from circlegan_jax.data import grids, sources
from circlegan_jax.data.classes import Classes
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.formats import folders
from circlegan_jax.data.formats.tfds_opening import TFDSImages
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.records import Record, Records
from circlegan_jax.data.sources import Source
from circlegan_jax.data.store import cache, prepared
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of
from circlegan_jax.support.sizes import Size


def prepare(
    source: Source,
    out: files.PathLike,
    image_size: Size | None = None,
    channels: int | None = None,
    split: str = "train",
    data_dir: str = "",
    *,
    labels: Any = "",
    label_column: str = "",
    classes: Classes = None,
) -> str:
    """Decodes and resizes a source into the folder `out`, which is then a faster source, and describes what it wrote.

    The other arguments are as in `open_dataset`. The source's labelled test split goes with its training split.
    """
    opened, reading = sources.understood(source, split, data_dir, labels, label_column, classes)
    target, destination = Target(image_size, channels), files.resolve(out)
    with FileLock(files.cache_dir("data") / f"{digest_of(str(destination))}.lock"):
        _prepare_split(opened, target, reading, destination)
        dataset = prepared.open_in_place(destination)
        if not (destination / prepared.GRID).exists():  # A second writing would outdate the hosts' copies.
            grids.save_image(grids.grid_of(dataset), destination / prepared.GRID)
        for name in ("test", "validation") if split == "train" and dataset.split and dataset.class_names else ():
            held_out = dataclasses.replace(reading, split=name, classes=reading.classes and tuple(dataset.class_names))
            if isinstance(opened, str) and _has_classes(opened, held_out):
                _prepare_split(opened, target, held_out, destination / prepared.HELD_OUT)
                break
    return dataset.describe()


def _has_classes(source: str, reading: Reading) -> bool:
    """A split that is absent, or that cannot be read as the training split was, has none."""
    with contextlib.suppress(UserError):
        if source.startswith("tfds:"):
            images = TFDSImages.find(source, Target(), reading.split, reading.data_dir, may_download=False)
            return bool(images.found.records(0, 1).class_names)
        return sources.measure(source, Target(), reading)[1] > 0
    return False


def _prepare_split(source: str | Dataset, target: Target, reading: Reading, destination: epath.Path) -> None:
    is_tfds = isinstance(source, str) and source.startswith("tfds:")
    if is_tfds and reading == Reading(reading.split, reading.data_dir):
        return TFDSImages.find(str(source), target, reading.split, reading.data_dir, True).prepare(destination)
    files.require_empty(destination)
    if is_tfds:
        records = _records_of(sources.open_source(source, target, reading), target)
    elif stored := sources.open_stored(source, reading):
        target = sources.keeping_alpha(target, source, stored)
        records = _records_of(stored, target)
    else:
        records = folders.open_records(sources.local_path(str(source), reading.split), reading)
    if not files.in_bucket(destination):
        return prepared.write_prepared(records, target, pathlib.Path(destination))
    with tempfile.TemporaryDirectory(dir=files.cache_dir("data")) as scratch:
        prepared.write_prepared(records, target, pathlib.Path(scratch, "data"))
        cache.upload(epath.Path(scratch, "data"), destination)


def _records_of(dataset: Dataset, target: Target) -> Records:
    def scan() -> Iterator[Record]:
        pairs = (pair for chunk in dataset.chunks() for pair in zip(*chunk, strict=True))
        return (Record(row, f"row {row}", image, label) for row, (image, label) in enumerate(pairs))

    kept = ("class_names", "split", "origin", "digest", "labelled_by", "notes")
    facts = {name: getattr(dataset, name) for name in kept}
    return Records(scan, len(dataset), earlier_shapes=dataset.converted(target).earlier_shapes, **facts)
