"""The peak host memory of scoring 50,000 images against 50,000, with features as wide as Inception's.

    python -m benchmarks.scoring_memory [COUNT]

Inception itself would take hours for that many on a CPU. So it runs on one batch, which makes its own memory count,
and a random projection to 2,048 features and 1,008 logits serves for the rest.
"""

import os
import resource
import sys
import tempfile
import time

import jax
import numpy as np

from circlegan_jax.config.sections import EvaluationSettings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation.evaluator import Evaluator
from circlegan_jax.evaluation.extractors import Extractor, pretrained_extractor
from circlegan_jax.evaluation.features import extract
from circlegan_jax.evaluation.reference import Reference


def project(matrix: jax.Array, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    features = jax.nn.relu((images[:, ::4, ::4].reshape(len(images), -1) / 255) @ matrix)
    return features, features[:, :1008]


def main(count: int) -> None:
    random, names, start = np.random.default_rng(0), list("0123456789"), time.perf_counter()
    real, fake = (
        Dataset.of_arrays(random.integers(0, 256, (count, 32, 32, 3), np.uint8), np.arange(count) % 10, names, side)
        for side in "ab"
    )
    inception = pretrained_extractor("inception_torchvision")
    extract(inception, real.subset(np.arange(32)), "Inception")
    settings = EvaluationSettings(metrics=("fid", "is", "kid", "precision", "recall", "density", "coverage"))
    evaluator = Evaluator(settings, Reference(real, "noise"))
    evaluator.extractor = Extractor(
        "projection", "_projection", "", "", random.normal(size=(192, 2048)).astype("f"), project
    )
    print(evaluator.score(fake).values)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{count:,} images a side: peak {peak / 1e9:.2f} GB, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CIRCLEGAN_CACHE"]:
        main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
