"""Turns a source that can be read from any row into prepared data, a shard at a time.

A shard is whole or absent, and the manifest comes last. So the work goes on from where it was stopped, and several
processes can share it through a folder or a bucket, with no message between them.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable

import numpy as np
from etils import epath

from circlegan_jax.data.pixels.decoding import check_size, decode_records, notes_on
from circlegan_jax.data.pixels.images import CORES, Target
from circlegan_jax.data.records import Records
from circlegan_jax.data.store import prepared
from circlegan_jax.support import files
from circlegan_jax.support.console import own_progress
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import checksum_of

SHARDS = 128  # enough to share out, and few enough to keep open
LEAST_SHARD_BYTES = 16 << 20
CORES_PER_READER = 8  # that one stream from a bucket can keep busy
POLL_SECONDS, MEETING_SECONDS = 2.0, 600
BEGUN = "begun"
LOOKED_AT = 32  # rows at most, for the shape and for notes on cropping


@dataclasses.dataclass(frozen=True)
class Conversion:
    records: Records
    between: Callable[[int, int], Records]  # those from one row up to another
    target: Target
    shape: tuple[int, ...]

    @classmethod
    def plan(cls, between: Callable[[int, int], Records], size: int, target: Target) -> "Conversion":
        first = list(decode_records(between(0, min(size // 100 + 1, LOOKED_AT)), target))
        shape, originals = first[0].pixels.shape, collections.Counter(one.original for one in first if one.original)
        notes = tuple(f"Among the first {len(first)}: {note}" for note in notes_on(originals, shape))
        return cls(dataclasses.replace(between(0, size), notes=notes), between, target, shape)

    @property
    def nbytes(self) -> int:
        return self.records.size * math.prod(self.shape)

    @property
    def shards(self) -> list[range]:
        """The rows of each."""
        size, shard_bytes = self.records.size, min(max(self.nbytes / SHARDS, LEAST_SHARD_BYTES), prepared.SHARD_BYTES)
        rows = math.ceil(shard_bytes / math.prod(self.shape))
        return [range(start, min(start + rows, size)) for start in range(0, size, rows)]

    def missing(self, folder: epath.Path) -> list[int]:
        names = {path.name for path in files.children(folder)}
        return [index for index in range(len(self.shards)) if prepared.shard_name(index) not in names]

    def bytes_missing(self, folder: epath.Path) -> int:
        """Drafts count as room, since they will be written over."""
        shards, drafted = self.shards, 0
        for draft in filter(files.is_draft, files.children(folder)):
            with contextlib.suppress(FileNotFoundError):  # Another process has finished it.
                drafted += draft.stat().length
        return sum(len(shards[index]) for index in self.missing(folder)) * math.prod(self.shape) - drafted

    def run(self, folder: epath.Path, index: int = 0, count: int = 1) -> None:
        """Does the share of process `index` of `count`, and returns when `folder` is whole."""
        if prepared.is_whole(folder):
            return
        files.check_room(folder, self.bytes_missing(folder), "The decoded images")
        if count > 1:
            _meet_in(folder, index)
        while not prepared.is_whole(folder):
            self._write_shards(folder, range(index, len(self.shards), count))
            if index == 0 and not self.missing(folder):
                self._finish(folder)
            elif count > 1:
                time.sleep(POLL_SECONDS)  # If another process has died, JAX ends this one too.

    def _finish(self, folder: epath.Path) -> None:
        """It tidies before the manifest, since others start to copy the folder as soon as that is there."""
        parts = [folder / _labels_name(index) for index in range(len(self.shards))]
        if not (folder / prepared.LABELS).exists():
            labels, checksums = np.concatenate(list(map(prepared.read_array, parts))).T
            prepared.write_array(folder / prepared.CHECKSUMS, checksums.astype(np.uint32))
            prepared.write_array(folder / prepared.LABELS, labels.astype(np.int32))
        for path in files.children(folder):
            if path in parts or path.name == BEGUN or files.is_draft(path):
                path.unlink()
        prepared.write_manifest(folder, self.records, self.shape, len(self.shards[0]))

    def _write_shards(self, folder: epath.Path, mine: range) -> None:
        shards, stopping = self.shards, threading.Event()
        due = [index for index in self.missing(folder) if index in mine]
        total, left = (sum(len(shards[index]) for index in indices) for indices in (mine, due))
        readers = max(min(CORES // CORES_PER_READER, len(mine) // 4), 1)  # A stop loses the shards that are open.

        def write(index: int) -> None:
            labels, records = [], self.between(shards[index].start, shards[index].stop)
            with files.replacing(folder / prepared.shard_name(index), sole_writer=True) as shard:
                for record, pixels, *_ in decode_records(records, self.target, math.ceil(CORES / readers)):
                    if stopping.is_set():
                        raise concurrent.futures.CancelledError
                    check_size(record, pixels, self.shape)
                    shard.write(pixels.tobytes())
                    labels.append((record.label, checksum_of(pixels)))
                    bar.update()
                prepared.write_array(folder / _labels_name(index), np.array(labels, np.int64))

        title = f"Converting {self.records.origin}, once"
        with own_progress(None, title, initial=total - left, total=total, unit=" images", delay=1) as bar:
            pool = concurrent.futures.ThreadPoolExecutor(readers)
            try:
                for written in concurrent.futures.as_completed([pool.submit(write, index) for index in due]):
                    written.result()
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)


def _labels_name(index: int) -> str:
    return f"labels-{index:05d}.npy"


def _meet_in(folder: epath.Path, index: int) -> None:
    """In a folder that is each host's own, all would wait for ever for the others' shards."""
    if index == 0:
        return files.write_bytes(folder / BEGUN, b"")
    deadline = time.monotonic() + MEETING_SECONDS
    while not {BEGUN, prepared.LABELS} & {path.name for path in files.children(folder)}:
        if time.monotonic() > deadline:
            raise UserError(f"The first process has not appeared in {folder}. All hosts must see one --workdir.")
        time.sleep(POLL_SECONDS)
