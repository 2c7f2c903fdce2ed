"""Times the first and the second opening of a TFRecord set shaped like ImageNet, and too large for memory.

    python -m benchmarks.stock_data FOLDER [IMAGES]

It writes tfds:imagenet2012 into FOLDER unless that is there: 1,000 classes, and 48,000 JPEGs of mixed sizes.
That takes about 6 GB with their pixels. To train on it, give --config.data.data_dir=FOLDER.
"""

import io
import json
import os
import pathlib
import struct
import sys
import tempfile
import time

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2

from benchmarks.data import stream_rate
from circlegan_jax import open_dataset
from circlegan_jax.data.classes import ASSETS
from circlegan_jax.data.formats.tfrecord import checksum
from circlegan_jax.data.pixels.images import CORES

SIZES = ((500, 375), (375, 500), (500, 333), (640, 480), (200, 150), (1024, 768), (90, 70), (500, 375))
FILES = 40


def jpeg(label: int) -> bytes:
    """Blotches and grain, which compress about as a photograph does. One in fifty is grey, as in ImageNet."""
    random, size = np.random.default_rng(label), SIZES[label % len(SIZES)]
    blotches = Image.fromarray(random.integers(30, 225, (6, 6, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    pixels = np.clip(np.asarray(blotches) + random.normal(0, 8, (*size[::-1], 1)), 0, 255).astype(np.uint8)
    Image.fromarray(pixels).convert("RGB" if label % 50 else "L").save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def example(label: int) -> bytes:
    """As it lies in a TFRecord file."""
    record = tf_example_pb2.Example()
    record.features.feature["image"].bytes_list.value.append(jpeg(label))
    record.features.feature["label"].int64_list.value.append(label)
    content = record.SerializeToString()
    length = struct.pack("<Q", len(content))
    return length + checksum(length) + content + checksum(content)


def write_set(folder: pathlib.Path, count: int) -> None:
    names = [line.split("\t")[0] for line in (ASSETS / "imagenet_classes.tsv").read_text().splitlines()]
    examples, parts = list(map(example, range(len(names)))), np.array_split(np.arange(count) % len(names), FILES)
    folder.mkdir(parents=True)
    for index, labels in enumerate(parts):
        (folder / f"imagenet2012-train.tfrecord-{index:05d}-of-{FILES:05d}").write_bytes(
            b"".join(examples[label] for label in labels)
        )
    features = {"image": tfds.features.Image(encoding_format="jpeg"), "label": tfds.features.ClassLabel(names=names)}
    tfds.features.FeaturesDict(features).save_config(folder)
    size = sum(len(examples[label]) for labels in parts for label in labels)
    split = {"name": "train", "shardLengths": list(map(len, parts)), "numBytes": size}
    info = {"name": "imagenet2012", "version": "5.1.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def main(data_dir: str, count: str = "48000") -> None:
    if not (folder := pathlib.Path(data_dir, "imagenet2012", "5.1.0")).exists():
        write_set(folder, int(count))
    with tempfile.TemporaryDirectory(dir=data_dir) as cache:
        os.environ["CIRCLEGAN_CACHE"] = cache
        for which in ("first", "second"):
            start, busy = time.perf_counter(), time.process_time()
            dataset = open_dataset("tfds:imagenet2012", 128, data_dir=data_dir)
            seconds, busy = time.perf_counter() - start, time.process_time() - busy
            print(f"The {which} opening of {len(dataset):,}: {seconds:.1f} s, on {busy / seconds:.1f} of {CORES} cores")
        print(f"Then {stream_rate(dataset, 256, 200)[0]:,.0f} images/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
