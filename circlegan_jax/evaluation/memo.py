"""Keeps costly results on disk, under a key that names everything they depend on."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from circlegan_jax.models import exports
from circlegan_jax.support import files, trimming
from circlegan_jax.support.errors import Damaged
from circlegan_jax.support.hashing import checksum_of, digest_of

VERSION = 1  # Raise it when a change to decoding, an extractor or the classifier alters what is cached.


def remembered(key: tuple[Any, ...], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    path = files.cache_dir("scores") / f"{digest_of(VERSION, key)}.safetensors"
    # Computing takes all the processes, so if one host lacks the file they all compute.
    arrays = {}
    with contextlib.suppress(FileNotFoundError, Damaged):
        stored = exports.unpack(path)
        arrays = stored if stored.pop("checksum", None) == checksum_of(exports.pack(stored)) else {}
    if multihost_utils.process_allgather(np.int32(bool(arrays))).all() if jax.process_count() > 1 else arrays:
        return arrays
    arrays = compute()
    files.write_bytes(path, exports.pack(arrays | {"checksum": np.uint32(checksum_of(exports.pack(arrays)))}))
    trimming.trim("scores")
    return arrays
