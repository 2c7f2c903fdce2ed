"""What a study keeps on disk, so that it can be stopped and resumed."""

import json
import pathlib
from collections.abc import Callable
from typing import Any

from flax import traverse_util

from circlegan_jax import UserError, files
from circlegan_jax.errors import listing

# These change no final score. The data is compared by its digest rather than by its place.
INCIDENTAL = ("log_every", "sample_every", "checkpoint_every", "checkpoint_minutes", "keep_last", "keep_older")
INCIDENTAL_OF_DATA = ("data.source", "data.data_dir")


def kept(path: pathlib.Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        files.write_json(path, compute())
    return files.read_json(path)


def hold_to_terms(folder: pathlib.Path, terms: dict[str, Any]) -> None:
    """Refuses to add to results that were made under other terms."""
    fields = traverse_util.flatten_dict(json.loads(json.dumps(terms)), sep=".")
    now = {name: value for name, value in fields.items() if name not in (*INCIDENTAL, *INCIDENTAL_OF_DATA)}
    before = kept(folder / "terms.json", lambda: now)
    if changed := [name for name, value in now.items() if before.get(name, value) != value]:
        raise UserError(f"{folder} holds results with another {listing(changed)}. Choose another --out.")
