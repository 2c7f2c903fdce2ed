"""Opens any source as a Dataset."""

import dataclasses
import math
import os
import pathlib
import shutil
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from etils import epath

from circlegan_jax.data.classes import ASSETS, Classes, class_list
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.formats import arrays, folders
from circlegan_jax.data.formats.tfds_opening import Job, TFDSImages
from circlegan_jax.data.layouts.splits import MissingSplit, split_name
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.store import cache, prepared
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of
from circlegan_jax.support.sizes import Size

BUILTIN = "builtin:fashion_mnist"
KINDS = "a folder, an archive, an .npz, an .npy or tfds:NAME"
Source = files.PathLike | np.ndarray


def absolute_source(source: str) -> str:
    """A form that means the same from any working directory."""
    return source if not source or source.startswith(("tfds:", "builtin:")) else str(files.resolve(source))


def open_dataset(
    source: Source,
    image_size: Size | None = None,
    channels: int | None = None,
    split: str = "train",
    data_dir: str = "",
    *,
    labels: Any = "",
    label_column: str = "",
    classes: Classes = None,
) -> Dataset:
    """A sequence of (uint8 HWC image, label), with `class_names`. It prints what it leaves out or changes.

    `source` is a folder, a zip or tar archive, an .npz or .npy, prepared data, `tfds:NAME` under `data_dir`, or a uint8
    NHWC array. A `split` that it lacks is refused. Images are centre-cropped and resized to `image_size`, such as 64 or
    "96x64" (width by height), or keep the size they have. `channels` is 1, 3, or 4 for RGBA.

    `labels` is empty to work them out, "none", "depth:N" for the folders N levels down, "leaves" for the innermost
    folders, or a table's path, with its `label_column`. For an array, it has each image's number or name.
    `classes` picks some of the classes, by name or index.
    """
    opened, reading = understood(source, split, data_dir, labels, label_column, classes)
    dataset = open_source(opened, Target(image_size, channels), reading)
    if dataset.remarks:
        print(dataset.describe(), file=sys.stderr)
    return dataset


def understood(
    source: Source, split: str, data_dir: str, labels: Any, label_column: str, classes: Classes
) -> tuple[str | Dataset, Reading]:
    """The arguments of `open_dataset`, in the forms that the rest takes."""
    listed = tuple(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else None
    chosen = (classes,) if isinstance(classes, int) else listed or class_list(classes or ())
    in_words = labels is None or isinstance(labels, str | os.PathLike)
    reading = Reading(
        split, data_dir, os.fspath(labels or "") if in_words else "", label_column or "", chosen
    ).located()
    if not isinstance(source, str | os.PathLike):
        reading.refuse_labels("An array")
        return arrays.of_arrays(np.asarray(source), None if in_words else labels, [], "the array", ""), reading
    if not in_words:
        raise UserError("An array of labels goes with an array of images. For files, give `labels` a table's path.")
    return str(source), reading


def open_source(source: str | Dataset, target: Target, reading: Reading, job: Job | None = None) -> Dataset:
    """A large TFDS set is converted once, and the processes of a `job` share that work."""
    if isinstance(source, str) and source.startswith("tfds:"):
        reading.refuse_labels(source)
        alone = not job or job.count == 1
        whole = TFDSImages.find(source, target, reading.split, reading.data_dir, alone, job).open()
        return _chosen(whole, reading).loaded() if reading.classes else _chosen(whole, reading)
    if stored := open_stored(source, reading):
        converted = stored.converted(keeping_alpha(target, source, stored))
        return converted.loaded() if stored.in_memory else converted
    return _decoded_once(local_path(str(source), reading.split), target, reading)


def measure(source: str, target: Target, reading: Reading) -> tuple[int, int, int]:
    """A local source's images and classes, and the bytes that opening it would add to the cache. Not for TFDS."""
    if stored := open_stored(source, reading):
        return len(stored), len(stored.class_names), 0
    path = local_path(source, reading.split)
    records, cached = folders.open_records(path, reading), cache.place(*_cache_key(path, target, reading)).exists()
    needed = 0 if cached else records.size * math.prod(target.shape_for((0, 0, 3)))
    return records.size, len(records.class_names), needed


def open_stored(source: str | Dataset, reading: Reading) -> Dataset | None:
    """Opens a source that holds pixels rather than image files. "train", the default, is the split that it holds."""
    split = reading.split
    if isinstance(source, Dataset):
        held, source = [source], "The array"
    elif prepared.is_prepared(path := local_path(source, split)):
        reading.refuse_labels(source)
        held = [cache.open_copy(files.resolve(source)) if files.in_bucket(source) else prepared.open_prepared(path)]
        if split != "train" and prepared.is_whole(path / prepared.HELD_OUT):
            held.append(prepared.open_prepared(path / prepared.HELD_OUT))
    elif path.is_file() and path.suffix.lower() in arrays.SUFFIXES:
        found = arrays.open_file(path, reading)
        held = [dataclasses.replace(found, split=split, labelled_by="") if source == BUILTIN else found]
    else:
        return None
    names = [one.split or "train" for one in held]
    chosen = [one for one, name in zip(held, names, strict=True) if split_name(split) in ("train", split_name(name))]
    if not chosen:
        raise MissingSplit(f"{source} has no split {split!r}. It has {listing(names)}.")
    return _chosen(chosen[0], reading)


def keeping_alpha(target: Target, source: str | Dataset, stored: Dataset) -> Target:
    """Prepared data has alpha only because that was asked for, so it keeps it."""
    is_prepared = isinstance(source, str) and not source.lower().endswith(arrays.SUFFIXES)
    return Target(target.size, target.channels or stored.shape[2]) if is_prepared else target


def _chosen(dataset: Dataset, reading: Reading) -> Dataset:
    if reading.labels == "none" and dataset.class_names:
        return dataset.relabelled(np.zeros(len(dataset.class_names), np.int32), [])
    return dataset.of_classes(reading.classes)


def _decoded_once(path: pathlib.Path, target: Target, reading: Reading) -> Dataset:
    """Prepares a folder or an archive in the cache. That also finds every bad file before training starts."""

    def decode_and_open() -> Dataset:
        if not prepared.is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            prepared.write_prepared(folders.open_records(path, reading), target, folder)
        return prepared.open_prepared(folder).loaded()

    with cache.entry(*_cache_key(path, target, reading)) as folder:
        return cache.rebuilding(folder, decode_and_open)


def _cache_key(path: pathlib.Path, target: Target, reading: Reading) -> tuple[object, str]:
    table = (
        files.resolve(reading.table).read_bytes() if reading.table and files.resolve(reading.table).is_file() else b""
    )
    stamp = digest_of(folders.stamp(path), np.frombuffer(table, np.uint8))
    return (str(path), reading, target, prepared.FORMAT_VERSION), stamp


def local_path(source: str, split: str) -> pathlib.Path:
    if source.startswith("builtin:"):
        if source != BUILTIN or split not in ("train", "test"):
            raise MissingSplit(f"The package holds only {BUILTIN}, with splits train and test, not {source} {split}.")
        return ASSETS / f"fashion_mnist_{split}.npz"
    path = existing_path(source)
    return cache.local_copy(path) if files.in_bucket(path) else pathlib.Path(path)


def existing_path(source: str) -> epath.Path:
    if not source:
        raise UserError(f"data.source is not set. Give {KINDS}: --config.data.source=...")
    if not (path := files.resolve(source)).exists():
        raise UserError(f"The data source {path} does not exist. Give {KINDS}.")
    return path
