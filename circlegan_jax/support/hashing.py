"""The one hash behind digests and cache keys."""

import hashlib
from typing import Any

import numpy as np


def digest_of(*parts: Any) -> str:
    """A hash of arrays' bytes and of anything else's repr."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()
