"""Paths, local or in a bucket, and writes that are whole or absent."""

import contextlib
import json
import math
import os
import pathlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath
from tqdm import tqdm

from circlegan_jax.support.errors import Damaged, UserError

PathLike = str | os.PathLike[str]


def in_bucket(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def resolve(path: PathLike) -> epath.Path:
    """An absolute path, with `~` expanded."""
    if os.fspath(path).startswith("hf://"):
        raise UserError(f"{path} is on Hugging Face, where only a model can be read. Download it with `hf download`.")
    if not in_bucket(path):
        return epath.Path(pathlib.Path(path).expanduser().resolve())
    import fsspec  # Only buckets pay for its import.

    # gcsfs would keep each listing for good, and never see what another machine has written since.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(path)


def children(folder: epath.Path) -> list[epath.Path]:
    """Empty if there is no such folder. A bucket lists a folder's placeholder object as a child of its own name."""
    listed = set(folder.iterdir()) if folder.is_dir() else set()
    return sorted(path for path in listed if path.name != folder.name or path.exists())


def read_range(path: epath.Path, start: int, count: int) -> bytes:
    import fsspec

    system, name = fsspec.url_to_fs(str(resolve(path)))
    return system.cat_file(name, start, start + count)


def files_below(path: epath.Path) -> dict[str, tuple[int, str]]:
    """Each file's size and time of writing, by its name below `path`, from one listing. A file's own name is ""."""
    import fsspec

    system, root = fsspec.url_to_fs(str(resolve(path)))
    found = sorted(system.find(root, detail=True).items())
    return {
        name.removeprefix(root).lstrip("/"): (
            system.size(name) if facts.get("islink") else facts["size"],
            str(facts.get("mtime")),
        )
        for name, facts in found
        if not name.endswith("/") and facts["type"] != "directory"
    }


def room(folder: PathLike) -> float:
    """The free bytes where `folder` is, or would be."""
    if in_bucket(folder):
        return math.inf
    path = pathlib.Path(folder)
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def check_room(folder: PathLike, needed: int, what: str) -> None:
    if needed > (free := room(folder)):
        raise UserError(
            f"{what} need {tqdm.format_sizeof(needed)}B, and the disk of {folder} has "
            f"{tqdm.format_sizeof(free)}B free. Free some, or use a larger disk. CIRCLEGAN_CACHE moves the cache, "
            "--workdir moves a job's shared data, and `circlegan prepare --out=DIR` writes anywhere."
        )


def cache_dir(kind: str) -> pathlib.Path:
    """A folder for things that can be made again: compiled steps, decoded images, weights and statistics."""
    default = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "circlegan"
    folder = pathlib.Path(os.environ.get("CIRCLEGAN_CACHE") or default).expanduser().resolve() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"The cache cannot be made at {folder}: {error.strerror}. Set CIRCLEGAN_CACHE to another folder."
        ) from error
    return folder


def require_empty(folder: epath.Path) -> None:
    if folder.exists() and (not folder.is_dir() or children(folder)):
        raise UserError(f"{folder} exists and is not empty. Remove it, or choose another --out.")


@contextlib.contextmanager
def replacing(path: PathLike, sole_writer: bool = False) -> Iterator[Any]:
    """A binary file that takes the place of `path` only if the block ends well.

    A `sole_writer` writes over the draft that a killed process left, rather than beside it.
    """
    if in_bucket(path):  # A file opened in a bucket becomes an object when it is closed, even after an error.
        import fsspec

        with tempfile.NamedTemporaryFile(dir=cache_dir("data")) as spool:
            yield spool
            spool.flush()
            system, name = fsspec.url_to_fs(str(resolve(path)))
            system.put_file(spool.name, name)
        return
    target = pathlib.Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(
        f".{(uuid.uuid5(uuid.NAMESPACE_URL, target.name) if sole_writer else uuid.uuid4()).hex}.partial"
    )
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(folder: epath.Path) -> Iterator[epath.Path]:
    """A folder to fill, which takes the place of an empty or absent one only if the block ends well.

    A bucket has no folders to rename, so there the files go straight to their places.
    """
    require_empty(folder)
    if in_bucket(folder):
        yield folder
        return
    draft = pathlib.Path(folder).with_name(f".{uuid.uuid4().hex}.partial")
    draft.mkdir(parents=True)
    try:
        yield epath.Path(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def is_draft(path: pathlib.PurePath) -> bool:
    """Whether it is what `replacing` leaves when its process is killed."""
    return bool(re.fullmatch(r"\.[0-9a-f]{32}\.partial", path.name))


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except ValueError as error:
        raise Damaged(f"{path} is damaged: {error}.") from error


def check_version(record: Any, known: int, path: PathLike) -> None:
    """Refuses what a later release wrote in a format that this one cannot know."""
    if not isinstance(record, dict) or "format_version" not in record:
        raise UserError(f"{path} was not written by circlegan-jax: it names no format version.")
    if (found := record["format_version"]) not in range(1, known + 1):
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {known}. Upgrade circlegan-jax."
        )
