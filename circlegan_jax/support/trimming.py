"""Keeps the cache within its limit, by removing what was used longest ago."""

import contextlib
import os
import pathlib
import re
import shutil

from filelock import FileLock, Timeout

from circlegan_jax.support import files, schema

# Of the whole limit. Downloaded weights are few, and are kept.
SHARES = {"data": 0.9, "scores": 0.05, "xla": 0.05}
DEFAULT_GB = 200


def trim(kind: str) -> None:
    """The newest entry stays, whatever its size, and so does any that a process is making."""
    limit = 1e9 * SHARES[kind] * schema.checked(_limit_gb(), schema.NonNegative, "CIRCLEGAN_CACHE_GB")
    with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
        entries = [path for path in files.cache_dir(kind).iterdir() if _is_entry(kind, path)]
        entries.sort(
            key=lambda path: max(path.stat().st_mtime, 0 if path.is_dir() else path.stat().st_atime), reverse=True
        )
        total = 0
        for index, entry in enumerate(entries):
            total += sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
            if index and total > limit:
                _remove(entry)


def _limit_gb() -> float | str:
    text = os.environ.get("CIRCLEGAN_CACHE_GB") or str(DEFAULT_GB)
    return float(text) if text.replace(".", "", 1).isdecimal() else text


def _is_entry(kind: str, path: pathlib.Path) -> bool:
    """Only names of our own making, since CIRCLEGAN_CACHE may be a folder that holds other things."""
    pattern = {"data": r"[0-9a-f]{32}", "scores": r"[0-9a-f]{64}\.safetensors", "xla": r".*-[0-9a-f]{64}-cache"}[kind]
    return re.fullmatch(pattern, path.name) is not None


def _remove(entry: pathlib.Path) -> None:
    if not entry.is_dir():
        return entry.unlink()
    # A run that is reading an entry holds its files open, and does not notice.
    with contextlib.suppress(Timeout), FileLock(entry.with_suffix(".lock"), blocking=False):
        shutil.rmtree(entry)
