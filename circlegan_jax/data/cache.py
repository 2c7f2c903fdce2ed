"""The local cache of decoded images, and of copies from buckets."""

import concurrent.futures
import contextlib
import pathlib
import shutil
from collections.abc import Iterator

from etils import epath
from filelock import FileLock

from circlegan_jax.data.prepared import MANIFEST
from circlegan_jax.support import files
from circlegan_jax.support.console import own_progress
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

STREAMS = 16  # files copied at a time


def place(key: object, stamp: str) -> pathlib.Path:
    return files.cache_dir("data") / digest_of(key)[:32] / stamp[:32]


@contextlib.contextmanager
def entry(key: object, stamp: str) -> Iterator[pathlib.Path]:
    """Locks the place for `key` at this `stamp`. What was there for an earlier stamp is removed."""
    path = place(key, stamp)
    with FileLock(path.parent.with_suffix(".lock")):
        if not path.exists():
            shutil.rmtree(path.parent, ignore_errors=True)
        yield path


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
