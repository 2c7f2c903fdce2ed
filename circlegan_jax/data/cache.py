"""The local cache of decoded images, and of copies from buckets."""

import contextlib
import pathlib
import shutil
from collections.abc import Iterator

from etils import epath
from filelock import FileLock

from circlegan_jax import files
from circlegan_jax.console import own_progress
from circlegan_jax.data.dataset import digest_of
from circlegan_jax.data.prepared import MANIFEST


@contextlib.contextmanager
def entry(key: object, stamp: str) -> Iterator[pathlib.Path]:
    """Locks the place for `key` at this `stamp`. What was there for an earlier stamp is removed."""
    home = files.cache_dir("data") / digest_of(key)[:32]
    with FileLock(home.with_suffix(".lock")):
        if not (home / stamp[:32]).exists():
            shutil.rmtree(home, ignore_errors=True)
        yield home / stamp[:32]


def local_copy(remote: epath.Path) -> pathlib.Path:
    """Copies a file or a folder from a bucket once, since random reads from a bucket are slow."""
    stats = {name: (remote / name).stat() for name in _files_below(remote)}
    with entry(str(remote), digest_of([(name, stat.length, stat.mtime) for name, stat in stats.items()])) as folder:
        if not folder.exists():
            draft = folder.with_name("partial")
            copy(remote, epath.Path(draft / remote.name))
            draft.rename(folder)
    return folder / remote.name


def copy(origin: epath.Path, destination: epath.Path) -> None:
    for name in own_progress(_files_below(origin), f"Copying {origin}", unit=" files", delay=1):
        with (origin / name).open("rb") as reader, files.replacing(destination / name) as writer:
            shutil.copyfileobj(reader, writer, 64 << 20)


def _files_below(path: epath.Path) -> list[str]:
    """A manifest comes last, so that a copy which stops early is not taken for whole."""
    if not path.is_dir():
        return [""]
    names = [
        name
        for child in path.iterdir()
        for name in (str(pathlib.PurePath(child.name, leaf)) for leaf in _files_below(child))
    ]
    return sorted(names, key=lambda name: (name == MANIFEST, name))
