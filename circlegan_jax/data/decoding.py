"""Decodes a whole source in parallel, and names every image that cannot be read."""

import collections
import concurrent.futures
import hashlib
import itertools
from collections.abc import Iterator

import numpy as np

from circlegan_jax.data.images import CORES, Target, to_pixels
from circlegan_jax.data.records import Record, Records
from circlegan_jax.support.console import own_progress
from circlegan_jax.support.errors import UserError

Decoded = tuple[Record, np.ndarray | Exception, bytes]


def decode_all(records: Records, target: Target, title: str) -> Iterator[tuple[Record, np.ndarray, bytes]]:
    """`decode_records`, with a progress bar."""
    with own_progress(decode_records(records, target), title, total=records.size, unit=" images", delay=1) as results:
        yield from results


def decode_records(
    records: Records, target: Target, workers: int = CORES
) -> Iterator[tuple[Record, np.ndarray, bytes]]:
    """Each good record with its pixels and its content's hash. If any was bad, it ends in an error that lists them."""
    faults, seen = [], 0
    for record, pixels, content_hash in _decoded(records, target, workers):
        seen += 1
        if isinstance(pixels, Exception):
            faults.append(f"  {record.name}: {pixels}")
        else:
            yield record, pixels, content_hash
    if faults:
        shown = "\n".join(faults[:50])
        raise UserError(f"{len(faults):,} of {records.size:,} images cannot be read. Mend or remove them:\n{shown}")
    if seen != records.size:
        raise UserError(f"The source lists {records.size:,} images but holds {seen:,}. It may be cut off.")


def check_size(record: Record, pixels: np.ndarray, shape: tuple[int, ...]) -> None:
    if pixels.shape != shape:
        raise UserError(f"{record.name} is {pixels.shape[:2]} but others are {shape[:2]}. Give an image size.")


def _decoded(records: Records, target: Target, workers: int) -> Iterator[Decoded]:
    """Threads serve, since Pillow decodes and resizes without the GIL. Few files are in memory at a time."""

    def decode(record: Record) -> Decoded:
        try:
            content_hash = bytes(32) if records.digest else hashlib.sha256(record.content).digest()  # type: ignore[arg-type]
            return record, to_pixels(record.content, target), content_hash
        except Exception as error:  # Pillow's decoders raise many kinds.
            return record, error, b""

    scan = records.scan()
    pending: collections.deque[concurrent.futures.Future[list[Decoded]]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        for first in scan:
            # Small files go in groups, since a hand-over between threads costs as much as decoding one.
            more = 63 if isinstance(first.content, np.ndarray) or len(first.content) < 20_000 else 0
            pending.append(pool.submit(list, map(decode, [first, *itertools.islice(scan, more)])))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
