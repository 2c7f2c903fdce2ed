"""What a study keeps on disk, so that it can be stopped and resumed."""

import json
import pathlib
from collections.abc import Callable
from typing import Any

from flax import traverse_util

from circlegan_jax import UserError
from circlegan_jax.runs.resuming import INCIDENTAL, among
from circlegan_jax.support import files
from circlegan_jax.support.errors import listing


def kept(path: pathlib.Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        files.write_json(path, compute())
    return files.read_json(path)


def terms_of(config: dict[str, Any]) -> dict[str, Any]:
    """The fields that can change a final score."""
    fields = traverse_util.flatten_dict(json.loads(json.dumps(config)), sep=".")
    return {name: value for name, value in fields.items() if not among(name, INCIDENTAL)}


def hold_to_terms(folder: pathlib.Path, config: dict[str, Any]) -> None:
    """Refuses to add to results that were made under other terms."""
    now = terms_of(config)
    before = kept(folder / "terms.json", lambda: now)
    if changed := [name for name, value in now.items() if before.get(name, value) != value]:
        raise UserError(f"{folder} holds results with another {listing(changed)}. Choose another --out.")
