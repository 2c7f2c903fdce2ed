"""Where a TFDS split's decoded images are kept: in this machine's cache, or in a folder that a job's hosts share."""

import contextlib
import dataclasses
import functools
import pathlib
from typing import TYPE_CHECKING

import numpy as np
from etils import epath

from circlegan_jax.data import dataset as datasets
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.decoding import decode_all
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.store import cache, prepared
from circlegan_jax.data.store.conversion import Conversion
from circlegan_jax.support import files
from circlegan_jax.support.errors import Damaged
from circlegan_jax.support.hashing import digest_of

if TYPE_CHECKING:
    from circlegan_jax.data.formats.tfds import TFDSSplit


@dataclasses.dataclass(frozen=True)
class Job:
    """The processes that open a source together, and a folder that they all see."""

    folder: epath.Path
    index: int = 0
    count: int = 1
    may_write: bool = True

    @property
    def converts_there(self) -> bool:
        """A folder in a bucket is the sign of a machine whose disk may not last."""
        return self.may_write and (self.count > 1 or files.in_bucket(self.folder))


@dataclasses.dataclass(frozen=True)
class TFDSImages:
    found: "TFDSSplit"
    target: Target
    job: Job | None = None

    @classmethod
    def find(
        cls, source: str, target: Target, split: str, data_dir: str, may_download: bool, job: Job | None = None
    ) -> "TFDSImages":
        from circlegan_jax.data.formats.tfds import TFDSSplit  # TFDS takes a second to import.

        found = TFDSSplit.find(source.removeprefix("tfds:"), split, data_dir, may_download)
        return cls(found, Target(target.size, target.channels or found.channels), job)

    @functools.cached_property
    def conversion(self) -> Conversion:
        self.found.check_files()
        return Conversion.plan(self.found.records, len(self.found), self.target)

    @property
    def name(self) -> str:
        """The same on every host, and another for other pixels."""
        return digest_of(self.found.digest, self.conversion.shape)[:12]

    def open(self) -> Dataset:
        if shared := self._shared_folder():
            assert self.job
            if not prepared.is_whole(shared):
                self.check_room()
                self.conversion.run(shared, self.job.index, self.job.count)
            return cache.open_copy(shared) if files.in_bucket(shared) else prepared.open_prepared(pathlib.Path(shared))

        def convert_and_open() -> Dataset:
            self.conversion.run(epath.Path(folder))
            return prepared.open_prepared(folder).loaded()

        with cache.entry(*self._cache_key) as folder:
            if self._must_stream():
                return self.found.streamed(self.target, self._checked_labels())
            return cache.rebuilding(folder, convert_and_open)

    def check_room(self) -> None:
        """Refuses now what would fill a disk later."""
        folder = self._shared_folder() or epath.Path(cache.place(*self._cache_key))
        if files.in_bucket(folder) and not prepared.is_whole(folder):
            files.check_room(files.cache_dir("data"), self.conversion.nbytes, "The decoded images")
        elif not prepared.is_whole(folder) and not self._must_stream():
            files.check_room(folder, self.conversion.bytes_missing(folder), "The decoded images")

    def prepare(self, out: epath.Path) -> None:
        """Into an empty folder, or one that holds this same work, whole or not."""
        marker = out / f"unfinished-{self.name}"
        if not marker.exists():
            done = prepared.read_manifest(out) if prepared.is_whole(out) else {}
            if (done.get("digest"), done.get("shape")) == (self.found.digest, list(self.conversion.shape)):
                return
            if len(left := files.children(out)) == 1 and left[0].name.startswith("unfinished-"):
                left[0].unlink()  # Another attempt failed before it had a shard.
            files.require_empty(out)
            files.check_room(out, self.conversion.nbytes, "The decoded images")
            files.write_bytes(marker, b"")
        self.conversion.run(out)
        marker.unlink()

    @functools.cached_property
    def _cache_key(self) -> tuple[object, str]:
        return (
            (str(self.found.builder.data_dir), self.found.split),
            self.target,
            prepared.FORMAT_VERSION,
        ), self.found.stamp

    @property
    def _is_large(self) -> bool:
        return self.conversion.nbytes > datasets.MEMORY_LIMIT

    def _shared_folder(self) -> epath.Path | None:
        """Of several processes, none looks in its own cache, since the others would wait for its share."""
        if not self.job or not self._is_large:
            return None
        if self.job.count == 1 and prepared.is_whole(cache.place(*self._cache_key)):
            return None
        folder = self.job.folder / self.name
        return folder if self.job.converts_there or prepared.is_whole(folder) else None

    def _must_stream(self) -> bool:
        """Local ArrayRecord can be read in any order, so with no room to convert it, it still trains."""
        folder = epath.Path(cache.place(*self._cache_key))
        local = self.found.random_access and not files.in_bucket(self.found.builder.data_dir)
        possible = local and bool(self.target.size) and not prepared.is_whole(folder) and self._is_large
        return possible and not self._shared_folder() and self.conversion.bytes_missing(folder) > files.room(folder)

    def _checked_labels(self) -> np.ndarray:
        """Decodes a streamed set once, keeping only its labels, so that no bad image stops a run hours in."""
        with cache.entry((str(self.found.builder.data_dir), self.found.split), self.found.stamp) as path:
            with contextlib.suppress(Damaged):  # or absent
                return prepared.read_array(path)
            labels = np.zeros(len(self.found), np.int32)
            for record, *_ in decode_all(self.conversion.records, Target(1), "Checking every image, once"):
                labels[record.row] = record.label
            prepared.write_array(path, labels)
            return labels
