"""Opens any source as a Dataset, and prepares any source."""

import dataclasses
import math
import pathlib
import shlex
import tempfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from etils import epath
from filelock import FileLock

from circlegan_jax import files
from circlegan_jax.data import cache, folders, prepared
from circlegan_jax.data import dataset as datasets
from circlegan_jax.data.arrays import open_npz
from circlegan_jax.data.classes import ASSETS
from circlegan_jax.data.dataset import Dataset, digest_of
from circlegan_jax.data.decoding import decode_all
from circlegan_jax.data.images import Target, to_pixels
from circlegan_jax.data.layout import MissingSplit
from circlegan_jax.data.records import Record, Records
from circlegan_jax.errors import UserError

if TYPE_CHECKING:
    from circlegan_jax.data.tfds import TFDSSplit

BUILTIN = "builtin:fashion_mnist"


def absolute_source(source: str) -> str:
    """A form that means the same from any working directory."""
    return source if not source or source.startswith(("tfds:", "builtin:")) else str(files.resolve(source))


def open_dataset(
    source: files.PathLike,
    image_size: int | None = None,
    channels: int | None = None,
    split: str = "train",
    data_dir: str = "",
    may_download: bool = True,
) -> Dataset:
    """A sequence of (uint8 HWC image, label), with `class_names`.

    `source` is a folder, a zip or tar archive, an .npz, prepared data, or `tfds:NAME` under `data_dir`. Images are
    centre-cropped and resized to `image_size`, or keep the size they have. A source with no splits ignores `split`.
    """
    source, target = str(source), Target(image_size, channels)
    if source.startswith("tfds:"):
        return _open_tfds(source, target, split, data_dir, may_download)
    path = _local_path(source, split)
    if stored := _open_stored(path):
        stored = dataclasses.replace(stored, split=split) if source == BUILTIN else stored
        return stored.converted(target).loaded() if stored.in_memory else stored.converted(target)
    return _decoded_once((str(path), split), folders.stamp(path), target, lambda: folders.open_records(path, split))


def prepare(source: str, out: files.PathLike, target: Target, split: str = "train", data_dir: str = "") -> str:
    """Decodes and resizes a source into the prepared folder `out`, and describes what it wrote."""
    destination = files.resolve(out)
    files.require_empty(destination)
    if source.startswith("tfds:"):
        found = _tfds_split(source, split, data_dir, may_download=True)
        records, target = found.records(), Target(target.size, target.channels or found.channels)
    else:
        stored = _open_stored(path := _local_path(source, split))
        records = _records_of(stored, target) if stored else folders.open_records(path, split)
    with (
        FileLock(files.cache_dir("data") / f"{digest_of(str(destination))}.lock"),
        tempfile.TemporaryDirectory(dir=files.cache_dir("data")) as scratch,
    ):
        folder = pathlib.Path(scratch, "data") if files.in_bucket(destination) else pathlib.Path(destination)
        prepared.write_prepared(records, target, folder)
        if files.in_bucket(destination):
            cache.copy(epath.Path(folder), destination)
        return prepared.open_prepared(folder).describe()


def _open_stored(path: pathlib.Path) -> Dataset | None:
    """The sources that hold pixels rather than image files."""
    if path.is_dir():
        return prepared.open_prepared(path) if prepared.is_prepared(path) else None
    return open_npz(path) if path.suffix.lower() == ".npz" else None


def _records_of(dataset: Dataset, target: Target) -> Records:
    def scan() -> Iterator[Record]:
        pairs = (pair for chunk in dataset.chunks() for pair in zip(*chunk, strict=True))
        return (Record(row, f"row {row}", image, label) for row, (image, label) in enumerate(pairs))

    return Records(
        scan,
        len(dataset),
        dataset.class_names,
        dataset.split,
        dataset.origin,
        dataset.digest,
        dataset.converted(target).earlier_shapes,
    )


def _tfds_split(source: str, split: str, data_dir: str, may_download: bool) -> "TFDSSplit":
    from circlegan_jax.data.tfds import TFDSSplit  # TFDS takes a second to import.

    return TFDSSplit.find(source.removeprefix("tfds:"), split, data_dir, may_download)


def _open_tfds(source: str, target: Target, split: str, data_dir: str, may_download: bool) -> Dataset:
    found = _tfds_split(source, split, data_dir, may_download)
    target, records = Target(target.size, target.channels or found.channels), found.records()
    if len(found) * math.prod(to_pixels(next(records.scan()).content, target).shape) <= datasets.MEMORY_LIMIT:
        return _decoded_once((str(found.builder.data_dir), split), found.stamp, target, lambda: records)
    if found.random_access and target.size and not files.in_bucket(found.builder.data_dir):
        return found.streamed(target, _checked_labels(found, records))
    flags = {"source": source, "data_dir": data_dir, "split": split, "image_size": target.size or "SIZE"}
    command = shlex.join(f"--{name}={value}" for name, value in {**flags, "channels": target.channels}.items() if value)
    raise UserError(
        f"{source} is too large for memory, and cannot be read in random order from TFRecord, from a bucket, or "
        f"with no image size. Convert it once, into a local or a bucket folder DIR:\n"
        f"  circlegan prepare {command} --out=DIR\nThen use DIR as the source: --config.data.source=DIR"
    )


def _checked_labels(found: "TFDSSplit", records: Records) -> np.ndarray:
    """Decodes a streamed set once, keeping only its labels, so that no bad image stops a run hours in."""
    with cache.entry((str(found.builder.data_dir), found.split), found.stamp) as path:
        if not path.exists():
            labels = np.zeros(records.size, np.int32)
            for record, _, _ in decode_all(records, Target(1), "Checking every image, once"):
                labels[record.row] = record.label
            with files.replacing(path) as file:
                np.save(file, labels)
        return np.load(path)


def _decoded_once(identity: tuple[str, str], stamp: str, target: Target, records: Callable[[], Records]) -> Dataset:
    """Prepares a source in the cache. That also finds every bad file before training starts."""
    key = (identity, target, prepared.FORMAT_VERSION)
    with cache.entry(key, stamp) as folder:
        if not folder.exists():
            prepared.write_prepared(records(), target, folder)
        return prepared.open_prepared(folder).loaded()


def _local_path(source: str, split: str) -> pathlib.Path:
    if source.startswith("builtin:"):
        if source != BUILTIN or split not in ("train", "test"):
            raise MissingSplit(f"The package holds only {BUILTIN}, with splits train and test, not {source} {split}.")
        return ASSETS / f"fashion_mnist_{split}.npz"
    if not source:
        raise UserError(
            "data.source is not set. Give a folder, an archive, an .npz or tfds:NAME: --config.data.source=..."
        )
    if not (path := files.resolve(source)).exists():
        raise UserError(f"The data source {path} does not exist. Give a folder, an archive, an .npz or tfds:NAME.")
    return cache.local_copy(path) if files.in_bucket(path) else pathlib.Path(path)
