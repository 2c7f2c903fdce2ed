"""Streams a set of images through an extractor, over all devices."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from circlegan_jax.data.classes import folder_name
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation.extractors import Extractor
from circlegan_jax.layers.backend import WITHOUT_TRITON
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import Forecast, progress
from circlegan_jax.support.pausing import pause

MAX_KEPT = 50_000
PER_DEVICE = 32


@dataclasses.dataclass(frozen=True)
class Features:
    """The mean and covariance, in float64, are of every image. The rest is of at most MAX_KEPT, picked at random."""

    mean: np.ndarray
    covariance: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    logits: np.ndarray  # with no columns unless asked for


def in_folder_order(dataset: Dataset) -> Dataset:
    """Class by class, as the same images would be read back from a folder. IS and KID depend on the order."""
    if not dataset.class_names:
        return dataset
    names = np.array([name if "%" in name else folder_name(name) for name in dataset.class_names])
    return dataset.subset(np.argsort(names.argsort().argsort()[dataset.labels], kind="stable"))


@functools.cache
def _jitted(apply: Callable, mesh: jax.sharding.Mesh) -> Callable:
    return jax.jit(
        lambda variables, x, labels: (*apply(variables, x), labels),
        out_shardings=meshes.replicated(mesh),
        compiler_options=WITHOUT_TRITON,
    )


def stream_features(
    extractor: Extractor, dataset: Dataset, title: str, batch_size: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray | None, np.ndarray]]:
    """Features, logits and labels, a batch at a time. Each process reads only its own images."""
    mesh = meshes.make_mesh()
    batch_size = -(-batch_size // mesh.size) * mesh.size or PER_DEVICE * mesh.size
    apply, variables = _jitted(extractor.apply, mesh), meshes.place(extractor.variables, meshes.replicated(mesh))

    def launch(start: int) -> tuple[jax.Array, ...]:
        rows = np.minimum(np.arange(start, start + batch_size), len(dataset) - 1)  # padded, so that it compiles once
        images, labels = dataset.read(np.split(rows, jax.process_count())[jax.process_index()])
        return apply(
            variables, *jax.make_array_from_process_local_data(meshes.split(mesh), (extractor.prepare(images), labels))
        )

    forecast = Forecast(title, -(-len(dataset) // batch_size))
    with progress(None, title, total=len(dataset), unit=" images", delay=1) as bar:
        ahead = launch(0)
        for start in range(0, len(dataset), batch_size):
            outputs, count = ahead, min(batch_size, len(dataset) - start)
            if start + batch_size < len(dataset):  # The next batch is read while the devices work on this one.
                ahead = launch(start + batch_size)
            yield jax.tree.map(lambda output, count=count: np.asarray(output)[:count], outputs)
            bar.update(count)
            forecast.tick()
            pause()


def extract(
    extractor: Extractor, dataset: Dataset, title: str, with_logits: bool = False, batch_size: int = 0
) -> Features:
    size = len(dataset)
    keep = np.random.RandomState(0).permutation(size) < MAX_KEPT
    kept: list[np.ndarray] = []
    moments, seen, filled = Moments(), 0, 0
    for values, logits, labels in stream_features(extractor, dataset, title, batch_size):
        parts = (values, labels, logits if with_logits and logits is not None else values[:, :0])
        kept = kept or [np.empty((min(size, MAX_KEPT), *part.shape[1:]), part.dtype) for part in parts]
        chosen = keep[seen : seen + len(values)]
        for whole, part in zip(kept, parts, strict=True):
            whole[filled : filled + chosen.sum()] = part[chosen]
        moments.add(values)
        seen, filled = seen + len(values), filled + int(chosen.sum())
    return Features(*moments.result(), *kept)


class Moments:
    """A running mean and covariance in float64. Sums are taken about the first row, to keep their digits."""

    def __init__(self) -> None:
        self.count = 0
        self.waiting: list[np.ndarray] = []

    def add(self, rows: np.ndarray) -> None:
        if not self.count:
            self.origin = rows[0].astype(np.float64)
            self.total, self.products = np.zeros(rows.shape[1]), np.zeros((rows.shape[1],) * 2)
        self.count += len(rows)
        self.waiting.append(rows)
        if sum(map(len, self.waiting)) >= 2048:  # One large product is far quicker than many small ones.
            self._absorb()

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        self._absorb()
        offset = self.total / self.count
        return self.origin + offset, (self.products - self.count * np.outer(offset, offset)) / max(self.count - 1, 1)

    def _absorb(self) -> None:
        if self.waiting:
            rows, self.waiting = np.concatenate(self.waiting) - self.origin, []
            self.total += rows.sum(0)
            self.products += rows.T @ rows
