import dataclasses

import numpy as np
import pytest

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.stream import Stream


def numbered(size):
    return Dataset.of_arrays(np.arange(size, dtype=np.uint8).reshape(-1, 1, 1, 1), np.arange(size), [], "")


@pytest.mark.parametrize("seed", range(10))
def test_each_epoch_is_a_fresh_permutation_for_any_process_count(seed):
    random = np.random.default_rng(seed)
    size, batch, per_step = random.integers(10, 60), 4 * random.integers(1, 20), random.integers(1, 4)
    stream = Stream(numbered(size), seed, batch, per_step)
    rows = np.stack([stream.rows(step) for step in range(50)])
    assert rows.shape == (50, per_step, batch)
    epochs = rows.ravel()[: 3 * size].reshape(3, size)
    assert (np.sort(epochs) == np.arange(size)).all() and len({tuple(epoch) for epoch in epochs}) == 3
    for count in (2, 4):
        parts = [
            dataclasses.replace(stream, process_index=index, process_count=count).rows(7) for index in range(count)
        ]
        np.testing.assert_array_equal(np.hstack(parts), rows[7])
    assert not np.array_equal(dataclasses.replace(stream, seed=seed + 1).rows(0), rows[0])


def test_grain_gives_the_same_batches_and_reads_only_its_own_rows():
    held, asked = numbered(50), []
    on_disk = dataclasses.replace(held, in_memory=False, read=lambda rows: asked.extend(rows) or held.read(rows))
    expected, found = (list(Stream(one, 3, 8, 2, 1, 2).batches(1_000_000, 1_000_005)) for one in (held, on_disk))
    np.testing.assert_equal(found, expected)
    assert len(asked) == 5 * 2 * 4


def test_the_order_is_fixed_for_good():
    """Saved runs depend on it."""
    np.testing.assert_array_equal(Stream(numbered(10), 5, 10).rows(2)[0], np.random.RandomState([5, 2]).permutation(10))
