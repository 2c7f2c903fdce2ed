"""Decides whether an `--out` may replace a file. Ours carry a mark, so that they can be told from a user's."""

import contextlib
import zipfile
from collections.abc import Iterable

from etils import epath
from PIL import Image

from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError

MARK = b"Written by circlegan-jax"


def check_out(out: files.PathLike, kind: str, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuses to write over anything but our own "picture", "arrays", "onnx" or "scores" of that `kind`.

    `overwrite` allows any file, except those of `inputs`: the sources that a run or this command reads.
    """
    path = files.resolve(out)
    for source in filter(None, inputs):
        data = files.resolve(str(source))
        if data.exists() and (path == data or data in path.parents):
            raise UserError(f"--out would change {data}, which is the data. Choose another --out.")
    if path.is_file() and not overwrite and not is_ours(path, kind):
        raise UserError(
            f"{path} exists, and is not an earlier output of this kind. Choose another --out, or add --overwrite."
        )


def is_ours(path: epath.Path, kind: str) -> bool:
    with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile), path.open("rb") as file:
        if kind == "arrays":
            return zipfile.ZipFile(file).comment == MARK
        if kind == "onnx":  # It is the producer's name, which comes first.
            return MARK in file.read(64)
        if kind == "picture":
            facts = Image.open(file).info
            return any(facts.get(place) in (MARK, MARK.decode()) for place in ("comment", "xmp"))
        record = files.read_json(path)
        return (
            isinstance(record, dict)
            and isinstance(record.get("protocol"), dict)
            and "image_shape" in record["protocol"]
        )
    return False
