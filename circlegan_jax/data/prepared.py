"""Prepared data: decoded images in shards of raw bytes, which any row can be read from with one call.

manifest.json       the format version, shape, class names and digest; written last
labels.npy          int32
images-00000.bin    uint8 rows, `rows_per_shard` of them
"""

import contextlib
import io
import math
import os
import pathlib
import shutil
import weakref

import numpy as np

from circlegan_jax import files
from circlegan_jax.data.dataset import Dataset, digest_of
from circlegan_jax.data.decoding import decode_all
from circlegan_jax.data.images import Target
from circlegan_jax.data.records import Records
from circlegan_jax.errors import UserError

FORMAT = "circlegan-prepared"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHARD_BYTES = 1 << 30


def is_prepared(folder: pathlib.Path) -> bool:
    """Whole or not. Other tools leave manifests in image folders too, so the shards decide."""
    return (folder / _shard_name(0)).exists()


def read_manifest(folder: pathlib.Path) -> dict:
    if not (folder / MANIFEST).exists():
        raise UserError(f"{folder} is prepared data that was never finished. Remove it, and prepare it again.")
    manifest = files.read_json(folder / MANIFEST)
    files.check_version(manifest, FORMAT_VERSION, folder)
    return manifest


def open_prepared(folder: pathlib.Path) -> Dataset:
    manifest = read_manifest(folder)
    size, shape, per_shard = manifest["size"], tuple(manifest["shape"]), manifest["rows_per_shard"]
    row_bytes = math.prod(shape)
    paths = [folder / _shard_name(index) for index in range(math.ceil(size / per_shard))]
    for index, path in enumerate(paths):
        if not path.exists() or path.stat().st_size != min(per_shard, size - index * per_shard) * row_bytes:
            raise UserError(f"{path} is missing or cut off. Copy it again, or run `circlegan prepare` again.")
    labels = np.load(folder / "labels.npy")
    shards = [os.open(path, os.O_RDONLY) for path in paths]

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Reads rather than a memory map: the process then stays the same size however large the set is.
        images = np.empty((len(rows), *shape), np.uint8)
        for image, row in zip(images, rows.tolist(), strict=True):
            if os.preadv(shards[row // per_shard], [image], row % per_shard * row_bytes) != row_bytes:
                raise UserError(f"{paths[row // per_shard]} was cut off while in use.")
        return images, labels[rows]

    for shard in shards:
        weakref.finalize(read, os.close, shard)
    names, earlier = manifest["class_names"], tuple(map(tuple, manifest["earlier_shapes"]))
    return Dataset(
        read, size, shape, names, manifest["digest"], labels, earlier, False, manifest["split"], manifest["origin"]
    )


def write_prepared(records: Records, target: Target, folder: pathlib.Path) -> None:
    """Decodes every record into `folder`, which appears only when it is whole. The caller holds the lock on it."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        _write(records, target, draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _shard_name(index: int) -> str:
    return f"images-{index:05d}.bin"


def _write(records: Records, target: Target, folder: pathlib.Path) -> None:
    labels, hashes = np.zeros(records.size, np.int32), np.zeros((records.size, 32), np.uint8)
    shape: tuple[int, ...] = ()
    per_shard = 0
    with contextlib.ExitStack() as stack:
        shards: list[io.BufferedWriter] = []
        for record, pixels, content_hash in decode_all(records, target, "Decoding"):
            if not shape:
                shape, per_shard = pixels.shape, max(SHARD_BYTES // pixels.nbytes, 1)
                _check_room(folder, records.size * pixels.nbytes)
                paths = (folder / _shard_name(index) for index in range(math.ceil(records.size / per_shard)))
                shards = [stack.enter_context(path.open("wb")) for path in paths]
            if pixels.shape != shape:
                raise UserError(f"{record.name} is {pixels.shape[:2]} but others are {shape[:2]}. Give an image size.")
            shard = shards[record.row // per_shard]
            shard.seek(record.row % per_shard * pixels.nbytes)
            shard.write(pixels.tobytes())
            labels[record.row], hashes[record.row] = record.label, np.frombuffer(content_hash, np.uint8)
        for shard in shards:
            shard.flush()
            os.fsync(shard.fileno())
    with files.replacing(folder / "labels.npy") as file:
        np.save(file, labels)
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "size": records.size,
        "shape": shape,
        "rows_per_shard": per_shard,
        "class_names": records.class_names,
        "split": records.split,
        "origin": records.origin,
        "digest": records.digest or digest_of(hashes, labels),
        "earlier_shapes": records.earlier_shapes,
    }
    files.write_json(folder / MANIFEST, manifest)


def _check_room(folder: pathlib.Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"The decoded images need {needed / 1e9:.1f} GB, and {folder.parent} has {free / 1e9:.1f} GB free. "
            "Run `circlegan prepare` with --out on a larger disk, or choose a smaller image size."
        )
