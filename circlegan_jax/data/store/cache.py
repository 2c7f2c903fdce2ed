"""The local cache of decoded images, and of copies from buckets."""

import concurrent.futures
import contextlib
import dataclasses
import os
import pathlib
import shutil
import time
from collections.abc import Callable, Iterator

import numpy as np
from etils import epath
from filelock import FileLock

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.store.prepared import MANIFEST, open_prepared
from circlegan_jax.support import files, trimming
from circlegan_jax.support.console import own_progress
from circlegan_jax.support.errors import Damaged, Passing, UserError
from circlegan_jax.support.hashing import digest_of

VERSION = 3  # of what the cache holds: raise it, and every entry is made again
STREAMS = 16  # files copied at a time


def place(key: object, stamp: str) -> pathlib.Path:
    return files.cache_dir("data") / digest_of(key)[:32] / digest_of(VERSION, stamp)[:32]


@contextlib.contextmanager
def entry(key: object, stamp: str) -> Iterator[pathlib.Path]:
    """Locks the place for `key` at this `stamp`. What was there for an earlier stamp is removed."""
    path = place(key, stamp)
    with FileLock(path.parent.with_suffix(".lock")):
        if not path.exists():
            shutil.rmtree(path.parent, ignore_errors=True)
        yield path
        if path.exists():
            os.utime(path.parent, (time.time(),) * 2)  # To be trimmed last. The disk's own clock is too coarse.
    trimming.trim("data")


def rebuilding(folder: pathlib.Path, open_entry: Callable[[], Dataset]) -> Dataset:
    """Opens what the cache holds in `folder`, and has `open_entry` make it again if it is damaged."""
    try:
        dataset = open_entry()
    except Damaged:
        shutil.rmtree(folder)
        dataset = open_entry()

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return dataset.read(rows)
        except Damaged as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise Passing(
                f"The cached data in {folder} was damaged. Run the same command, which makes it again."
            ) from error

    return dataclasses.replace(dataset, read=read)


def open_copy(remote: epath.Path) -> Dataset:
    """Prepared data from a bucket."""
    return rebuilding(local_copy(remote), lambda: open_prepared(local_copy(remote)))


def local_copy(remote: epath.Path) -> pathlib.Path:
    """Copies a file or a folder from a bucket once, since random reads from a bucket are slow. It can be resumed."""
    if not (listed := files.files_below(remote)):
        raise UserError(f"There are no files in {remote}.")
    with entry(str(remote), digest_of(listed)) as folder:
        local = folder / remote.name
        due = {name: size for name, (size, _) in listed.items() if not (local / name).exists()}
        if due:
            for draft in filter(files.is_draft, list(folder.rglob("*"))):
                draft.unlink()
            files.check_room(folder, sum(due.values()), f"The files of {remote}")
            _copy(remote, epath.Path(local), due)
    return local


def upload(folder: epath.Path, remote: epath.Path) -> None:
    """A manifest comes last, so that a copy which stops early is not taken for whole."""
    sizes = {name: size for name, (size, _) in files.files_below(folder).items()}
    last = {MANIFEST: sizes.pop(MANIFEST)}
    for part in (sizes, last):
        _copy(folder, remote, part, streams=4)  # Each upload is spooled to the disk first.


def _copy(origin: epath.Path, destination: epath.Path, sizes: dict[str, int], streams: int = STREAMS) -> None:
    def copy(name: str) -> None:
        with (origin / name).open("rb") as reader, files.replacing(destination / name) as writer:
            while block := reader.read(32 << 20):
                writer.write(block)
                bar.update(len(block))

    options = {"total": sum(sizes.values()), "unit": "B", "unit_scale": True, "delay": 1}
    with (
        own_progress(None, f"Copying {origin}", **options) as bar,
        concurrent.futures.ThreadPoolExecutor(streams) as pool,
    ):
        list(pool.map(copy, sizes))
