"""Prepared data: decoded images in shards of raw bytes, which any row can be read from with one call.

manifest.json       the format version, shape, class names and digest; written last
labels.npy          int32
checksums.npy       uint32, one for each row. Folders from the first release have none.
test/               the source's labelled test split, if it has one, in this same form
reals.png           some of the images, to look at
images-00000.bin    uint8 rows, `rows_per_shard` of them
"""

import collections
import contextlib
import dataclasses
import io
import math
import os
import pathlib
import shutil
import tokenize
import weakref
from typing import Any

import numpy as np
from etils import epath

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.decoding import Original, check_size, decode_all, notes_on
from circlegan_jax.data.pixels.depth import UnknownDepth
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.records import Records
from circlegan_jax.support import files
from circlegan_jax.support.errors import Damaged, UserError
from circlegan_jax.support.hashing import checksum_of, checksum_of_json, digest_of

FORMAT = "circlegan-prepared"
FORMAT_VERSION = 1
MANIFEST, LABELS, CHECKSUMS, HELD_OUT = "manifest.json", "labels.npy", "checksums.npy", "test"
GRID = "reals.png"
SHARD_BYTES = 1 << 30


def is_prepared(folder: pathlib.Path) -> bool:
    """Whole or not. Other tools leave manifests in image folders too, so the shards decide."""
    return (folder / shard_name(0)).exists()


def is_whole(folder: files.PathLike) -> bool:
    return (epath.Path(folder) / MANIFEST).exists()


def read_manifest(folder: epath.Path) -> dict:
    """It also checks that every shard is there, at its full length."""
    if not is_whole(folder):
        raise UserError(f"{folder} is prepared data that was never finished. Run the command that began it again.")
    manifest = files.read_json(folder / MANIFEST)
    files.check_version(manifest, FORMAT_VERSION, folder)
    if "checksum" in manifest and manifest.pop("checksum") != checksum_of_json(manifest):
        raise _damaged(folder / MANIFEST)
    size, per_shard, row_bytes = manifest["size"], manifest["rows_per_shard"], math.prod(manifest["shape"])
    for index, start in enumerate(range(0, size, per_shard)):
        path = folder / shard_name(index)
        if not path.exists() or path.stat().length != min(per_shard, size - start) * row_bytes:
            raise _damaged(path)
    return manifest


def open_in_place(folder: epath.Path) -> Dataset:
    """For a look at a few rows, in a bucket too."""
    manifest, labels = read_manifest(folder), read_array(folder / LABELS)
    row_bytes = math.prod(manifest["shape"])

    def read_row(row: int) -> np.ndarray:
        shard, at = divmod(row, manifest["rows_per_shard"])
        return np.frombuffer(files.read_range(folder / shard_name(shard), at * row_bytes, row_bytes), np.uint8)

    return _dataset(
        manifest,
        labels,
        lambda rows: (np.stack(list(map(read_row, rows.tolist()))).reshape(-1, *manifest["shape"]), labels[rows]),
    )


def open_prepared(folder: pathlib.Path) -> Dataset:
    manifest, labels = read_manifest(epath.Path(folder)), read_array(folder / LABELS)
    expected = read_array(folder / CHECKSUMS) if "checksums" in manifest else np.zeros(0)
    for name, array in ((LABELS, labels), (CHECKSUMS, expected)):
        if manifest.get("checksums", {}).get(name) not in (None, checksum_of(array)):
            raise _damaged(folder / name)
    unchecked = np.full(len(labels), "checksums" in manifest)  # Each row is checked the first time that it is read.
    shape, per_shard = manifest["shape"], manifest["rows_per_shard"]
    row_bytes = math.prod(shape)
    paths = [folder / shard_name(index) for index in range(math.ceil(manifest["size"] / per_shard))]
    shards = [os.open(path, os.O_RDONLY) for path in paths]

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Reads rather than a memory map: the process then stays the same size however large the set is.
        images = np.empty((len(rows), *shape), np.uint8)
        for image, row in zip(images, rows.tolist(), strict=True):
            if os.preadv(shards[row // per_shard], [image], row % per_shard * row_bytes) != row_bytes:
                raise _damaged(paths[row // per_shard])
            if unchecked[row] and checksum_of(image) != expected[row]:
                raise _damaged(paths[row // per_shard])
        unchecked[rows] = False
        return images, labels[rows]

    for shard in shards:
        weakref.finalize(read, os.close, shard)
    return _dataset(manifest, labels, read)


def read_array(path: files.PathLike) -> np.ndarray:
    try:
        return np.load(io.BytesIO(epath.Path(path).read_bytes()))
    except (FileNotFoundError, EOFError, ValueError, tokenize.TokenError) as error:
        raise _damaged(path) from error


def _damaged(path: files.PathLike) -> Damaged:
    return Damaged(
        f"{path} is missing, cut off or damaged. Copy it again, or remove its folder and prepare that again."
    )


def write_array(path: files.PathLike, array: np.ndarray) -> None:
    with files.replacing(path) as file:
        np.save(file, array)


def _dataset(manifest: dict, labels: np.ndarray, read: Any) -> Dataset:
    shape, earlier = tuple(manifest["shape"]), tuple(map(tuple, manifest["earlier_shapes"]))
    names, place = manifest["class_names"], {"split": manifest["split"], "origin": manifest["origin"]}
    told = {"labelled_by": manifest.get("labelled_by", ""), "notes": tuple(manifest.get("notes", ()))}
    return Dataset(read, manifest["size"], shape, names, manifest["digest"], labels, earlier, **place, **told)


def write_prepared(records: Records, target: Target, folder: pathlib.Path) -> None:
    """Decodes every record into `folder`, which appears only when it is whole. The caller holds the lock on it."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        try:
            _write(records, target, draft)
        except UnknownDepth:
            bits = records.measure_bits()
            note = f"The 16-bit files hold {bits} bits, so 0 to {2**bits - 1:,} is scaled to 0 to 255."
            _write(dataclasses.replace(records, bits=bits, notes=(*records.notes, note)), target, draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def shard_name(index: int) -> str:
    return f"images-{index:05d}.bin"


def _write(records: Records, target: Target, folder: pathlib.Path) -> None:
    labels, hashes = np.zeros(records.size, np.int32), np.zeros((records.size, 32), np.uint8)
    checksums = np.zeros(records.size, np.uint32)
    shape: tuple[int, ...] = ()
    per_shard, originals = 0, collections.Counter[Original]()
    with contextlib.ExitStack() as stack:
        shards: list[io.BufferedWriter] = []
        for record, pixels, content_hash, original in decode_all(records, target, "Decoding"):
            if original:
                originals[original] += 1
            if not shape:
                shape, per_shard = pixels.shape, max(SHARD_BYTES // pixels.nbytes, 1)
                files.check_room(folder, records.size * pixels.nbytes, "The decoded images")
                paths = (folder / shard_name(index) for index in range(math.ceil(records.size / per_shard)))
                shards = [stack.enter_context(path.open("wb")) for path in paths]
            check_size(record, pixels, shape)
            shard = shards[record.row // per_shard]
            shard.seek(record.row % per_shard * pixels.nbytes)
            shard.write(pixels.tobytes())
            checksums[record.row] = checksum_of(pixels)
            labels[record.row], hashes[record.row] = record.label, np.frombuffer(content_hash, np.uint8)
        for shard in shards:
            shard.flush()
            os.fsync(shard.fileno())
    write_array(folder / CHECKSUMS, checksums)
    write_array(folder / LABELS, labels)
    notes = records.notes + notes_on(originals, shape)
    records = dataclasses.replace(records, digest=records.digest or digest_of(hashes, labels), notes=notes)
    write_manifest(epath.Path(folder), records, shape, per_shard)


def write_manifest(folder: epath.Path, records: Records, shape: tuple[int, ...], per_shard: int) -> None:
    """Makes a folder whole, once it has its shards, its checksums and its labels."""
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "size": records.size,
        "shape": shape,
        "rows_per_shard": per_shard,
        "class_names": records.class_names,
        "split": records.split,
        "origin": records.origin,
        "digest": records.digest,
        "earlier_shapes": records.earlier_shapes,
        "labelled_by": records.labelled_by,
        "notes": records.notes,
        "checksums": {name: checksum_of(read_array(folder / name)) for name in (LABELS, CHECKSUMS)},
    }
    files.write_json(folder / MANIFEST, manifest | {"checksum": checksum_of_json(manifest)})
