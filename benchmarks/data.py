"""Times the input stream, and opening a large folder.

    python -m benchmarks.data [FOLDER]

With no folder, it makes one of 60,000 small JPEGs. It needs about 3 GB of scratch space.
"""

import concurrent.futures
import multiprocessing
import os
import pathlib
import re
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from circlegan_jax import open_dataset
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.records import Record, Records
from circlegan_jax.data.store.prepared import write_prepared
from circlegan_jax.data.stream import Stream


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def stream_rate(dataset: Dataset, batch_size: int, steps: int) -> tuple[float, float]:
    """Images a second onto the device, and the seconds to the first batch of step 1,000,000."""
    import grain  # noqa: F401  (so that its import is not timed)
    import jax

    jax.devices()
    start, batches = time.perf_counter(), Stream(dataset, 0, batch_size, 2).batches(1_000_000, 1_000_001 + steps)
    next(batches)
    first = time.perf_counter()
    for batch in batches:
        jax.block_until_ready(jax.device_put(batch))
    return 2 * batch_size * steps / (time.perf_counter() - first), first - start


def write_noise(folder: pathlib.Path, size: int) -> None:
    image = noise(128, 128, 3)
    records = Records(lambda: (Record(row, "", image, 0) for row in range(size)), size, [], digest="noise")
    write_prepared(records, Target(), folder)


def stream_prepared(folder: pathlib.Path) -> tuple[float, float, float]:
    rate, seek = stream_rate(open_dataset(folder), 256, 200)
    peak = re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[0]
    return rate, seek, int(peak) / 1024


def time_opening(folder: pathlib.Path) -> tuple[int, float]:
    start = time.perf_counter()
    return len(open_dataset(folder, 32)), time.perf_counter() - start


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(scratch: pathlib.Path, folder: pathlib.Path | None) -> None:
    os.environ["CIRCLEGAN_CACHE"] = str(scratch / "cache")
    rate, seek = stream_rate(Dataset.of_arrays(noise(50_000, 32, 32, 3), np.zeros(50_000), [], ""), 64, 5000)
    print(f"From memory, 32 px: {rate:,.0f} images/s; step 1,000,000 reached in {1e3 * seek:.0f} ms")

    for size in (5_000, 50_000):
        write_noise(scratch / str(size), size)
        rate, seek, peak = in_new_process(stream_prepared, scratch / str(size))
        print(
            f"{size:,} prepared, 128 px: {rate:,.0f} images/s; first batch in {1e3 * seek:.0f} ms; peak {peak:.0f} MiB"
        )

    if not folder:
        (folder := scratch / "folder").mkdir()
        for index, picture in enumerate(noise(60_000, 32, 32, 3)):
            Image.fromarray(picture).save(folder / f"{index}.jpg")
    (count, first), (_, again) = (in_new_process(time_opening, folder) for _ in range(2))
    print(f"A folder of {count:,} files: opens in {first:.1f} s the first time, and {again:.1f} s after")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(pathlib.Path(temporary), pathlib.Path(sys.argv[1]) if sys.argv[1:] else None)
