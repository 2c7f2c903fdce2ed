"""Digests, for identity and cache keys, and checksums, for damage."""

import hashlib
import json
from typing import Any

import google_crc32c
import numpy as np


def digest_of(*parts: Any) -> str:
    """A hash of arrays' bytes and of anything else's repr."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()


def checksum_of(content: bytes | np.ndarray) -> int:
    """CRC-32C, which runs at the speed of memory. It finds damage, not forgery."""
    return google_crc32c.value(content if isinstance(content, bytes) else np.ascontiguousarray(content))


def checksum_of_json(value: Any) -> int:
    """The same before it is written and after it is read back."""
    return checksum_of(json.dumps(value, sort_keys=True).encode())
