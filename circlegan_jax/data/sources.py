"""Opens any source as a Dataset, and prepares any source."""

import contextlib
import dataclasses
import math
import pathlib
import shutil
import tempfile
from collections.abc import Iterator

from etils import epath
from filelock import FileLock

from circlegan_jax.data import cache, folders, prepared
from circlegan_jax.data.arrays import open_npz
from circlegan_jax.data.classes import ASSETS
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.images import Target
from circlegan_jax.data.layout import MissingSplit, split_name
from circlegan_jax.data.records import Record, Records
from circlegan_jax.data.tfds_opening import Job, TFDSImages
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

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
    job: Job | None = None,
) -> Dataset:
    """A sequence of (uint8 HWC image, label), with `class_names`.

    `source` is a folder, a zip or tar archive, an .npz, prepared data, or `tfds:NAME` under `data_dir`. Images are
    centre-cropped and resized to `image_size`, or keep the size they have. A `split` that it lacks is refused.
    A large TFDS set is converted once, and the processes of a `job` share that work.
    """
    source, target = str(source), Target(image_size, channels)
    if source.startswith("tfds:"):
        return TFDSImages.find(source, target, split, data_dir, may_download, job).open()
    path = _local_path(source, split)
    if stored := _stored_split(source, path, split):
        return stored.converted(target).loaded() if stored.in_memory else stored.converted(target)
    return _decoded_once(path, split, target)


def measure(source: str, split: str, target: Target) -> tuple[int, int, int]:
    """A local source's images and classes, and the bytes that opening it would add to the cache. Not for TFDS."""
    if stored := _stored_split(source, _local_path(source, split), split):
        return len(stored), len(stored.class_names), 0
    path = _local_path(source, split)
    records, cached = folders.open_records(path, split), cache.place(*_cache_key(path, split, target)).exists()
    return (
        records.size,
        len(records.class_names),
        0 if cached else records.size * math.prod(target.shape_for((0, 0, 3))),
    )


def prepare(
    source: files.PathLike,
    out: files.PathLike,
    image_size: int | None = None,
    channels: int | None = None,
    split: str = "train",
    data_dir: str = "",
) -> str:
    """Decodes and resizes a source into the folder `out`, which is then a faster source, and describes what it wrote.

    The other arguments are as in `open_dataset`. The source's labelled test split goes with its training split.
    """
    source, target, destination = str(source), Target(image_size, channels), files.resolve(out)
    with FileLock(files.cache_dir("data") / f"{digest_of(str(destination))}.lock"):
        _prepare_split(source, target, split, data_dir, destination)
        for held_out in ("test", "validation") if split == "train" else ():
            with contextlib.suppress(MissingSplit):
                if _has_classes(source, held_out, data_dir):
                    _prepare_split(source, target, held_out, data_dir, destination / prepared.HELD_OUT)
                    break
    return prepared.describe(destination)


def _has_classes(source: str, split: str, data_dir: str) -> bool:
    if source.startswith("tfds:"):
        return bool(TFDSImages.find(source, Target(), split, data_dir, False).found.records(0, 1).class_names)
    return measure(source, split, Target())[1] > 0


def _prepare_split(source: str, target: Target, split: str, data_dir: str, destination: epath.Path) -> None:
    if source.startswith("tfds:"):
        return TFDSImages.find(source, target, split, data_dir, may_download=True).prepare(destination)
    files.require_empty(destination)
    stored = _stored_split(source, path := _local_path(source, split), split)
    _write(_records_of(stored, target) if stored else folders.open_records(path, split), target, destination)


def _write(records: Records, target: Target, destination: epath.Path) -> None:
    if not files.in_bucket(destination):
        return prepared.write_prepared(records, target, pathlib.Path(destination))
    with tempfile.TemporaryDirectory(dir=files.cache_dir("data")) as scratch:
        prepared.write_prepared(records, target, pathlib.Path(scratch, "data"))
        cache.upload(epath.Path(scratch, "data"), destination)


def _stored_split(source: str, path: pathlib.Path, split: str) -> Dataset | None:
    """Opens a source that holds pixels rather than image files. "train", the default, is the split that it holds."""
    if path.is_dir() and prepared.is_prepared(path):
        in_bucket = files.in_bucket(source)
        held = [cache.open_copy(files.resolve(source)) if in_bucket else prepared.open_prepared(path)]
        if split != "train" and prepared.is_whole(path / prepared.HELD_OUT):
            held.append(prepared.open_prepared(path / prepared.HELD_OUT))
    elif path.is_file() and path.suffix.lower() == ".npz":
        held = [dataclasses.replace(open_npz(path), split=split if source == BUILTIN else None)]
    else:
        return None
    names = [one.split or "train" for one in held]
    chosen = [one for one, name in zip(held, names, strict=True) if split_name(split) in ("train", split_name(name))]
    if not chosen:
        raise MissingSplit(f"{source} has no split {split!r}. It has {listing(names)}.")
    return chosen[0]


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


def _decoded_once(path: pathlib.Path, split: str, target: Target) -> Dataset:
    """Prepares a folder or an archive in the cache. That also finds every bad file before training starts."""

    def decode_and_open() -> Dataset:
        if not prepared.is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            prepared.write_prepared(folders.open_records(path, split), target, folder)
        return prepared.open_prepared(folder).loaded()

    with cache.entry(*_cache_key(path, split, target)) as folder:
        return cache.rebuilding(folder, decode_and_open)


def _cache_key(path: pathlib.Path, split: str, target: Target) -> tuple[object, str]:
    return ((str(path), split), target, prepared.FORMAT_VERSION), folders.stamp(path)


def _local_path(source: str, split: str) -> pathlib.Path:
    if source.startswith("builtin:"):
        if source != BUILTIN or split not in ("train", "test"):
            raise MissingSplit(f"The package holds only {BUILTIN}, with splits train and test, not {source} {split}.")
        return ASSETS / f"fashion_mnist_{split}.npz"
    path = existing_path(source)
    return cache.local_copy(path) if files.in_bucket(path) else pathlib.Path(path)


def existing_path(source: str) -> epath.Path:
    if not source:
        raise UserError(
            "data.source is not set. Give a folder, an archive, an .npz or tfds:NAME: --config.data.source=..."
        )
    if not (path := files.resolve(source)).exists():
        raise UserError(f"The data source {path} does not exist. Give a folder, an archive, an .npz or tfds:NAME.")
    return path
