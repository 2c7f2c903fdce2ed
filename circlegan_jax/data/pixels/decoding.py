"""Decodes a whole source in parallel, and names every image that cannot be read."""

import collections
import concurrent.futures
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from circlegan_jax.data.pixels import images
from circlegan_jax.data.pixels.depth import UnknownDepth, depth_of
from circlegan_jax.data.pixels.fitting import Sides, fitting_notes
from circlegan_jax.data.pixels.images import CORES, Target
from circlegan_jax.data.records import Record, Records
from circlegan_jax.support.console import own_progress
from circlegan_jax.support.errors import UserError


class Original(NamedTuple):
    """A file's picture, before it is fitted."""

    sides: Sides
    transparent: bool


class Decoded(NamedTuple):
    record: Record
    pixels: np.ndarray
    content_hash: bytes
    original: Original | None  # None for an array


def decode_all(records: Records, target: Target, title: str) -> Iterator[Decoded]:
    """`decode_records`, with a progress bar."""
    with own_progress(decode_records(records, target), title, total=records.size, unit=" images", delay=1) as results:
        yield from results


def decode_records(records: Records, target: Target, workers: int = CORES) -> Iterator[Decoded]:
    """Each good record. If any was bad, it ends in an error that lists them."""

    def decode(record: Record) -> Decoded | str:
        content = record.content
        try:
            content_hash = bytes(32) if records.digest else hashlib.sha256(content).digest()  # type: ignore[arg-type]
            if isinstance(content, np.ndarray):
                return Decoded(record, images.to_pixels(content, target), content_hash, None)
            image = images.decode(content, records.bits, records.refuse_stacks)
            transparent = image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255
            original = Original((image.height, image.width), bool(transparent))
            return Decoded(record, images.fitted(image, target), content_hash, original)
        except UnknownDepth:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            return f"  {record.name}: {error}"

    faults, seen = [], 0
    for result in _in_threads(decode, records.scan(), workers, lambda record: record.content):
        seen += 1
        if isinstance(result, str):
            faults.append(result)
        else:
            yield result
    if faults:
        shown = "\n".join(faults[:50])
        raise UserError(f"{len(faults):,} of {records.size:,} images cannot be read. Mend or remove them:\n{shown}")
    if seen != records.size:
        raise UserError(f"The source lists {records.size:,} images but holds {seen:,}. It may be cut off.")


def true_depth(contents: Iterable[bytes], count: int) -> int:
    """The fewest of the usual bits that hold every value of these files."""
    bits, values = 8, _in_threads(images.brightest_deep_value, iter(contents), CORES, lambda content: content)
    with own_progress(values, "Measuring the depth", total=count, unit=" images", delay=1) as brightest:
        for value in brightest:
            if (bits := max(bits, depth_of(value))) == 16:
                break
    return bits


def notes_on(originals: collections.Counter[Original], shape: tuple[int, ...]) -> tuple[str, ...]:
    """What fitting these files to that shape has done to them."""
    sizes: collections.Counter[Sides] = collections.Counter()
    for original, count in originals.items():
        sizes[original.sides] += count
    notes = fitting_notes(sizes, (shape[0], shape[1]))
    transparent = sum(count for original, count in originals.items() if original.transparent)
    if transparent and shape[2] < 4:
        return (*notes, f"{transparent:,} images have transparency, and are laid on white. data.channels=4 keeps it.")
    return (*notes, "No image has any transparency.") if originals and shape[2] == 4 and not transparent else notes


def check_size(record: Record, pixels: np.ndarray, shape: tuple[int, ...]) -> None:
    if pixels.shape != shape:
        found, others = (f"{one[1]}x{one[0]}" for one in (pixels.shape, shape))
        raise UserError(f"{record.name} is {found} but others are {others}. Give an image size.")


def _in_threads[T](work: Callable[[Any], T], items: Iterator[Any], workers: int, content_of: Callable) -> Iterator[T]:
    """Threads serve, since Pillow decodes and resizes without the GIL. Few files are in memory at a time."""
    pending: collections.deque[concurrent.futures.Future[list[T]]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        for first in items:
            # Small files go in groups, since a hand-over between threads costs as much as decoding one.
            more = 63 if isinstance(content := content_of(first), np.ndarray) or len(content) < 20_000 else 0
            pending.append(pool.submit(list, map(work, [first, *itertools.islice(items, more)])))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
