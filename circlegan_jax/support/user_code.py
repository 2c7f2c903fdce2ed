"""Runs a user's Python files, and finds them again for a run that was made with their classes.

A run names those files in its config, and a run may come from anyone. So a named file is run only if this user has
trained with it before, or names it on the command line.
"""

import importlib
import pathlib
import re
import sys
import traceback
import types
from collections.abc import Iterable

from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

_PREFIX = "circlegan_user_"


def run_file(path: files.PathLike) -> types.ModuleType:
    """As a module of its own, so that its `if __name__ == "__main__"` block is left out."""
    file = files.resolve(path)
    module = types.ModuleType(_PREFIX + digest_of(str(file))[:12])
    module.__file__, source = str(file), file.read_bytes()
    sys.modules[module.__name__] = module  # Dataclasses look their annotations up there.
    try:
        exec(compile(source, str(file), "exec"), vars(module))
    except UserError:
        raise
    except Exception as error:
        raise mistake_in(str(file), error) from error
    return module


def mistake_in(path: str, error: Exception) -> UserError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    place = f"{path}, line {lines[-1]}" if lines else path
    return UserError(f"{place}: {type(error).__name__}: {error}")


def source_of(cls: type) -> str:
    """The file or the module that defines a class. Empty for this package's, and for a script's or a notebook's."""
    module = cls.__module__
    if module.startswith(_PREFIX):
        return str(sys.modules[module].__file__)
    return "" if module.partition(".")[0] in ("circlegan_jax", "__main__") else module


def without_folder(source: str) -> str:
    """A form to hand on, by which this user's machine can still find the file."""
    return f"{pathlib.PurePath(source).name}#{_mark(source).name}" if "/" in source else source


def trust(sources: Iterable[str]) -> None:
    for source in sources:
        _mark(source).write_text(source)


def import_trusted(sources: Iterable[str]) -> None:
    for source in (mark.read_text() for mark in map(_mark, sources) if mark.exists()):
        try:
            run_file(source) if "/" in source else importlib.import_module(source)
        except (FileNotFoundError, ModuleNotFoundError):
            continue  # The caller names what is still missing, and where it came from.


def _mark(source: str) -> pathlib.Path:
    handed_on = re.fullmatch(r"[^/]*#([0-9a-f]{16})", source)
    return files.cache_dir("code") / (handed_on[1] if handed_on else digest_of(source)[:16])
