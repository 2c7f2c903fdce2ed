"""Reads .npz files."""

import pathlib
import zipfile
import zlib

import numpy as np

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

MAX_BYTES = 16 << 30  # unpacked; an .npz is read whole


def open_npz(path: pathlib.Path) -> Dataset:
    arrays = _read(path)
    images = _checked_images(arrays["images"], path)
    names = arrays.get("class_names", np.array([]))
    class_names = [name.decode() if isinstance(name, bytes) else str(name) for name in names.ravel().tolist()]
    labels, class_names = _checked_labels(arrays.get("labels"), class_names, len(images), path)
    return Dataset.of_arrays(images, labels, class_names, digest_of(images.shape, images, labels))


def _read(path: pathlib.Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise UserError(
                    f"{path} unpacks to {size >> 30} GiB, past the limit of {MAX_BYTES >> 30}. Use a folder."
                )
        with np.load(path, allow_pickle=False) as npz:
            if "images" not in npz:
                raise UserError(f"{path} has no array named `images`. It has: {listing(npz)}.")
            return {name: npz[name] for name in ("images", "labels", "class_names") if name in npz}
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{path} must hold plain arrays of numbers or text, not Python objects: {error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged, or is not an .npz file: {error}.") from error


def _checked_images(images: np.ndarray, path: pathlib.Path) -> np.ndarray:
    if images.dtype != np.uint8:
        raise UserError(f"`images` in {path} is {images.dtype}. Scale it to 0..255 and save it as uint8.")
    if not images.size:
        raise UserError(f"There are no images in {path}.")
    if images.ndim == 4 and images.shape[1] in (1, 3, 4) and images.shape[3] > 4:
        raise UserError(f"`images` in {path} is channels-first, {images.shape}. Save images.transpose(0, 2, 3, 1).")
    images = images[..., None] if images.ndim == 3 and images.shape[2] > 4 else images
    if images.ndim != 4 or images.shape[3] > 4:
        raise UserError(f"`images` in {path} has shape {images.shape}, not (count, height, width, channels).")
    return images


def _checked_labels(
    labels: np.ndarray | None, class_names: list[str], count: int, path: pathlib.Path
) -> tuple[np.ndarray, list[str]]:
    if labels is None or np.all(labels == -1):
        return np.zeros(count, np.int32), []
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(f"`labels` in {path} has shape {labels.shape}. It needs one number for each of {count} images.")
    if labels.dtype.kind not in "biuf" or np.any(labels % 1 != 0):
        raise UserError(f"`labels` in {path} must be whole numbers. Names go in `class_names`.")
    labels = labels.ravel().astype(np.int64)
    if labels.min() < 0:
        raise UserError(f"`labels` in {path} has {labels.min()} at row {labels.argmin()}. Label every image, or none.")
    if not class_names:  # A number that no image has would be a class that G is asked for and never shown.
        numbers, labels = np.unique(labels, return_inverse=True)
        class_names = [str(number) for number in numbers]
    if labels.max() >= len(class_names):
        raise UserError(f"`labels` in {path} reaches {labels.max()}, but there are {len(class_names)} `class_names`.")
    return labels.astype(np.int32), class_names
