"""The training stream. The rows of a step depend on the seed and the step alone."""

import dataclasses
import functools
import os
from collections.abc import Generator

import numpy as np

from circlegan_jax.data.dataset import Dataset


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.RandomState([seed, epoch]).permutation(size)  # NumPy has frozen this generator's output.


def rows_at(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The data's rows at these positions of an endless run of fresh permutations."""
    epochs, offsets = np.divmod(positions, size)
    rows = np.empty_like(positions)
    for epoch in np.unique(epochs).tolist():
        rows[epochs == epoch] = _permutation(size, seed, epoch)[offsets[epochs == epoch]]
    return rows


@dataclasses.dataclass(frozen=True)
class Stream:
    dataset: Dataset
    seed: int
    batch_size: int  # over all processes
    batches_per_step: int = 1
    process_index: int = 0
    process_count: int = 1

    def rows(self, step: int) -> np.ndarray:
        """This process's rows of each global batch of the step: (batches_per_step, batch_size / process_count)."""
        count = self.batches_per_step * self.batch_size
        positions = (step * count + np.arange(count, dtype=np.int64)).reshape(
            self.batches_per_step, self.process_count, -1
        )
        return rows_at(positions[:, self.process_index], len(self.dataset), self.seed)

    def read(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows(step)
        images, labels = self.dataset.read(rows.ravel())
        return images.reshape(*rows.shape, *images.shape[1:]), labels.reshape(rows.shape)

    def batches(self, start: int, stop: int) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        if self.dataset.in_memory:
            yield from map(self.read, range(start, stop))
            return
        import grain  # Only sets that are not in memory pay for its import.

        # Grain works on whole steps, since its cost per element would cap a stream of single images.
        threads = min(os.cpu_count() or 1, 32)
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
        iterator = iter(grain.MapDataset.range(start, stop).map(self.read).to_iter_dataset(options))
        try:
            yield from iterator
        finally:
            iterator.close()
