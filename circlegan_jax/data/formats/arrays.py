"""Reads arrays: an .npz, an .npy, or one that is passed in from Python."""

import contextlib
import dataclasses
import pathlib
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from circlegan_jax.data.classes import in_order
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.layouts import splits, trees
from circlegan_jax.data.reading import Reading
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

MAX_BYTES = 16 << 30  # unpacked; arrays are read whole
SUFFIXES = (".npz", ".npy")
# Each is matched against a key's words, less those of a split. The likeliest comes first.
_IMAGES = ("images", "image", "imgs", "img", "x", "data", "samples", "arr0", "")
_LABELS = ("labels", "label", "y", "targets", "target", "arr1")
_NAMES = ("classnames", "labelnames", "targetnames", "classes")


def open_file(path: pathlib.Path, reading: Reading) -> Dataset:
    if reading.by_folders or (reading.table and not reading.table.lower().endswith(".npy")):
        raise UserError(
            f"For arrays, data.labels is none, or an .npy with a label for each image, not {reading.labels}."
        )
    given = _read_npy(files.resolve(reading.table)) if reading.table else None
    if path.suffix.lower() == ".npz":
        return _open_npz(path, reading, given)
    if reading.label_column:
        raise UserError(
            f"{path} holds one array, so data.label_column cannot take effect. Give an .npy as data.labels."
        )
    return of_arrays(_read_npy(epath.Path(path)), given, [], str(path), pathlib.PurePath(reading.table).name)


def of_arrays(images: np.ndarray, labels: Any, class_names: list[str], place: str, labelled_by: str) -> Dataset:
    images = _checked_images(images, place)
    labels, class_names = _checked_labels(labels, class_names, len(images), place)
    dataset = Dataset.of_arrays(images, labels, class_names, digest_of(images.shape, images, labels))
    return dataclasses.replace(dataset, labelled_by=labelled_by)


def _open_npz(path: pathlib.Path, reading: Reading, labels: np.ndarray | None) -> Dataset:
    with _naming_damage(path), zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as npz:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        every = [key for key in npz if reading.rules > 1 or key in ("images", "labels", "class_names")]
        if {"mu", "sigma"} <= set(every) and not _first_of(_IMAGES[:-1], every):
            raise UserError(f"{path} holds FID statistics (mu and sigma), and no images. Give the images themselves.")
        split, keys = _keys_of_split(every, reading.split, path)
        if not (image_key := keys[0] if len(keys) == 1 else _first_of(_IMAGES, keys)):
            raise UserError(f"{path} has no array named `images` or `x`. It has: {listing(npz)}.")
        images, name_key = npz[image_key], _first_of(_NAMES, every)
        if reading.label_column not in ("", *every):
            raise UserError(
                f"{path} has no array {reading.label_column!r}. Set data.label_column to one of {listing(every)}."
            )
        label_key = reading.label_column or _first_of(_LABELS, keys)
        if labels is not None or reading.labels == "none":
            label_key = name_key = ""
        elif not label_key and (unknown := [key for key in keys if npz[key].shape == images.shape[:1]]):
            raise UserError(
                f"In {path}, {listing(unknown)} could hold labels. "
                f"Set data.label_column={unknown[0]}, or data.labels=none."
            )
        class_names = _texts(npz[name_key]) if name_key else []
        labels, origin = (npz[label_key], f"the array {label_key}") if label_key else (labels, reading.table)
    unread = [key for key in every if key not in (image_key, label_key, name_key)]
    dataset = of_arrays(images, labels, class_names, str(path), pathlib.PurePath(origin).name)
    return dataclasses.replace(dataset, split=split, notes=(f"Not read: {listing(unread)}.",) if unread else ())


def _keys_of_split(keys: list[str], split: str, path: pathlib.Path) -> tuple[str | None, list[str]]:
    """Keras has x_train and y_train beside x_test and y_test."""
    found = {key: splits.split_in(key)[0] for key in keys}
    if not any(found.values()) or _first_of(_IMAGES[:-1], [key for key in keys if not found[key]]):
        return None, [key for key in keys if not found[key]]
    if not (chosen := [key for key in keys if found[key] == splits.split_name(split)]):
        raise splits.MissingSplit(f"{path} has no split {split!r}. It has: {listing(keys)}. Choose with data.split.")
    return split, chosen


def _first_of(usual: tuple[str, ...], keys: list[str]) -> str:
    bare = {"".join(word for word in trees.words(key) if word not in splits.SPLITS): key for key in reversed(keys)}
    return next((bare[name] for name in usual if name in bare), "")


def _read_npy(path: epath.Path) -> np.ndarray:
    if not path.exists():
        raise UserError(f"There is no file {path}.")
    _check_size(path, path.stat().length)
    with _naming_damage(path), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _check_size(path: files.PathLike, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} unpacks to {size >> 30} GiB, past the limit of {MAX_BYTES >> 30}. Use a folder.")


@contextlib.contextmanager
def _naming_damage(path: pathlib.Path | epath.Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError) as error:
        if re.search("pickle", str(error)):
            raise UserError(f"{path} must hold plain arrays of numbers or text, not Python objects.") from error
        raise UserError(f"{path} is damaged, or is not an {path.suffix} file: {error}.") from error


def _texts(values: np.ndarray) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in values.ravel().tolist()]


def _checked_images(images: np.ndarray, place: str) -> np.ndarray:
    if images.dtype != np.uint8:
        raise UserError(f"The images in {place} are {images.dtype}. Scale them to 0..255, and make them uint8.")
    if not images.size:
        raise UserError(f"There are no images in {place}.")
    if images.ndim == 4 and images.shape[1] in (1, 3, 4) and images.shape[3] > 4:
        raise UserError(f"The images in {place} are channels-first, {images.shape}. Use images.transpose(0, 2, 3, 1).")
    images = images[..., None] if images.ndim == 3 and images.shape[2] > 4 else images
    if images.ndim != 4 or images.shape[3] > 4:
        raise UserError(f"The images in {place} have shape {images.shape}, not (count, height, width, channels).")
    return images


def _checked_labels(given: Any, class_names: list[str], count: int, place: str) -> tuple[np.ndarray, list[str]]:
    """From numbers, names or one-hot rows."""
    labels = np.asarray(-1 if given is None else given)
    if labels.dtype.kind in "if" and np.all(labels == -1):
        return np.zeros(count, np.int32), []
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all():
        if np.any(wrong := labels.sum(1) != 1):
            raise UserError(f"Row {wrong.argmax()} in {place} has several labels or none. An image has one class.")
        labels = labels.argmax(1)
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"The labels in {place} have shape {labels.shape}. It needs one number for each of {count} images."
        )
    if labels.dtype.kind in "USO":
        texts = _texts(labels)
        index = {name: label for label, name in enumerate(class_names or in_order(set(texts)))}
        if unknown := sorted(set(texts) - set(index)):
            raise UserError(f"The labels in {place} include {listing(unknown)}, which its class names do not.")
        return np.array([index[text] for text in texts], np.int32), list(index)
    if labels.dtype.kind not in "biuf" or np.any(labels % 1 != 0):
        raise UserError(f"The labels in {place} must be whole numbers or names.")
    labels = labels.ravel().astype(np.int64)
    if labels.min() < 0:
        raise UserError(
            f"The labels in {place} have {labels.min()} at row {labels.argmin()}. Label every image, or none."
        )
    if not class_names:  # A number that no image has would be a class that G is asked for and never shown.
        numbers, labels = np.unique(labels, return_inverse=True)
        class_names = [str(number) for number in numbers]
    if labels.max() >= len(class_names):
        raise UserError(f"A label in {place} reaches {labels.max()}, but there are {len(class_names)} class names.")
    return labels.astype(np.int32), class_names
