"""Writes any number of images, in bounded memory, in forms that are sources again."""

import io
import zipfile
from collections.abc import Iterable

import numpy as np
from etils import epath
from PIL import Image

from circlegan_jax.data.classes import folder_name
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.support import files, outputs

Chunks = Iterable[tuple[np.ndarray, np.ndarray]]


def write_npz(dataset: Dataset, chunks: Chunks, path: epath.Path) -> None:
    labels = []
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = outputs.MARK
        with archive.open("images.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(dataset), *dataset.shape)}
            np.lib.format.write_array_header_1_0(member, header)
            for images, chunk_labels in chunks:
                member.write(images.tobytes())
                labels.append(chunk_labels)
        if dataset.class_names:
            for name, values in (("labels", np.concatenate(labels)), ("class_names", np.array(dataset.class_names))):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, values)


def write_pngs(dataset: Dataset, chunks: Chunks, folder: epath.Path) -> None:
    """`CLASS/000012.png`, numbered over the whole set."""
    with files.new_folder(folder) as draft:  # Older samples among the new would be scored with them.
        _fill(dataset, chunks, draft)


def _fill(dataset: Dataset, chunks: Chunks, folder: epath.Path) -> None:
    places = [folder / folder_name(name) for name in dataset.class_names] or [folder]
    digits = max(6, len(str(len(dataset))))
    pairs = (pair for chunk in chunks for pair in zip(*chunk, strict=True))
    for index, (image, label) in enumerate(pairs):
        places[label].mkdir(parents=True, exist_ok=True)
        content = io.BytesIO()
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(content, "PNG")
        (places[label] / f"{index:0{digits}d}.png").write_bytes(content.getvalue())
