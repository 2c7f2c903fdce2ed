"""Which steps go into each dispatch, and how their batches reach the devices."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator

import jax
import numpy as np

from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.stream import Stream
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training.gan import GAN
from circlegan_jax.training.step import Batches, batches_per_step

# A signal waits for the dispatches that are queued, so each holds a bounded amount of work.
MOST_STEPS, MOST_PIXELS = 20, 1 << 20
RESIDENT_SHARE = 1 / 20  # of a device's memory, which a set may take


def steps_per_dispatch(gan: GAN, devices: int) -> int:
    """It divides every interval, so that nothing falls due inside a dispatch."""
    settings = gan.settings
    pixels = settings.batch_size * settings.discriminator.updates * gan.setup.height * gan.setup.width // devices
    fitting = 1 if gan.backend.platform == "cpu" else min(MOST_STEPS, MOST_PIXELS // pixels)
    most = min(settings.steps_per_dispatch or fitting, settings.steps)
    common = math.gcd(settings.log_every, settings.sample_every, settings.checkpoint_every, settings.evaluation.every)
    return next((count for count in range(most, 1, -1) if common % count == 0), 1)


def spans(first: int, last: int, size: int) -> Iterator[range]:
    """The steps of each dispatch: `size` from each multiple of it, and single ones at ragged ends.

    They do not depend on where a run was stopped, so a resumed run uses the same program for each step.
    """
    while first < last:
        count = size if first % size == 0 and first + size <= last else 1
        yield range(first, first + count)
        first += count


def resident_limit() -> float:
    """In bytes. A CPU reports no memory of its own, and has nothing to gain."""
    return RESIDENT_SHARE * (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def device_batches(
    gan: GAN, mesh: jax.sharding.Mesh, dataset: Dataset, first: int, size: int
) -> Generator[tuple[range, Batches], None, None]:
    """Each dispatch's steps from `first` on, with their batches."""
    settings, processes = gan.settings, (jax.process_index(), jax.process_count())
    stream = Stream(
        _as_trained_on(dataset, settings), settings.seed, settings.batch_size, batches_per_step(gan), *processes
    )
    resident = dataset.in_memory and dataset.nbytes <= resident_limit()
    planned = spans(first, settings.steps, size)
    return _gathered(stream, mesh, planned) if resident else _sent(stream, mesh, planned, first, settings.steps)


def _as_trained_on(dataset: Dataset, settings: Settings) -> Dataset:
    if settings.conditional:
        return dataset
    return dataclasses.replace(dataset, read=lambda rows: (dataset.read(rows)[0], np.zeros(len(rows), np.int32)))


def _sent(
    stream: Stream, mesh: jax.sharding.Mesh, planned: Iterable[range], first: int, last: int
) -> Generator[tuple[range, Batches], None, None]:
    """The host runs ahead of the device, so each transfer, of uint8, overlaps an earlier dispatch."""
    sharding = meshes.split(mesh, 2)
    with contextlib.closing(stream.batches(first, last)) as batches:
        for span in planned:
            parts = zip(*itertools.islice(batches, len(span)), strict=True)
            stacked = tuple(np.stack(part) if len(span) > 1 else part[0][None] for part in parts)
            yield span, jax.make_array_from_process_local_data(sharding, stacked)


def _gathered(
    stream: Stream, mesh: jax.sharding.Mesh, planned: Iterable[range]
) -> Generator[tuple[range, Batches], None, None]:
    """Each device holds the whole set, and the host sends only row numbers."""
    dataset, sharding = stream.dataset, meshes.split(mesh, 2)
    images, labels = dataset.read(np.arange(len(dataset)))
    # Flat images, since a TPU would pad an axis of three channels.
    held = meshes.place((images.reshape(len(images), -1), labels), meshes.replicated(mesh))
    del images

    def gather(images: jax.Array, labels: jax.Array, rows: jax.Array) -> Batches:
        return images[rows].reshape(*rows.shape, *dataset.shape), labels[rows]

    jitted = jax.jit(gather, out_shardings=sharding)
    for span in planned:
        rows = np.stack([stream.rows(step) for step in span]).astype(np.int32)
        yield span, jitted(*held, jax.make_array_from_process_local_data(sharding, rows))
