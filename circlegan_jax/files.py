"""Paths, local or in a bucket, and writes that are whole or absent."""

import contextlib
import json
import os
import pathlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from circlegan_jax.errors import UserError

PathLike = str | os.PathLike[str]


def in_bucket(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def resolve(path: PathLike) -> epath.Path:
    """An absolute path, with `~` expanded."""
    return epath.Path(path if in_bucket(path) else pathlib.Path(path).expanduser().resolve())


def cache_dir(kind: str) -> pathlib.Path:
    """A folder for things that can be made again: compiled steps, decoded images, weights and statistics."""
    default = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "circlegan"
    folder = pathlib.Path(os.environ.get("CIRCLEGAN_CACHE") or default).expanduser().resolve() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def require_empty(folder: epath.Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not empty. Remove it, or choose another --out.")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Any]:
    """A binary file that takes the place of `path` only if the block ends well."""
    if in_bucket(path):  # An upload that is closed early would still become an object.
        with tempfile.TemporaryFile(dir=cache_dir("data")) as spool:
            yield spool
            spool.seek(0)
            with epath.Path(path).open("wb") as upload:
                shutil.copyfileobj(spool, upload, 64 << 20)
        return
    target = pathlib.Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def check_version(record: Any, known: int, path: PathLike) -> None:
    """Refuses what a later release wrote in a format that this one cannot know."""
    if not isinstance(record, dict) or "format_version" not in record:
        raise UserError(f"{path} was not written by circlegan-jax: it names no format version.")
    if (found := record["format_version"]) != known:
        raise UserError(f"{path} has format version {found}, and this release reads {known}. Upgrade circlegan-jax.")
