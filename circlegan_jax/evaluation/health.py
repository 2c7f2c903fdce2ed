"""Two quick checks of samples against real images, which need no network: `outliers` and `repeats`.

They catch what ruins a run, such as stripes, noise, blank images and collapse. They say nothing of finer quality.
"""

import dataclasses

import numpy as np

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.models.texture import Range, textures

LEAST_REALS, REALS_OF_A_CLASS = 1024, 8
THUMBNAIL = 16  # pixels a side, at most
GROUP = 64  # A twin is looked for among so many samples of a class, so that the share does not grow with their number.
TWIN_SHARE = 0.25  # Twins are nearer than this share of the usual distance from a real image to its nearest.


def thumbnails(images: np.ndarray) -> np.ndarray:
    """A row for each image, of pixels on an even grid."""
    rows, columns = (-(-side // THUMBNAIL) for side in images.shape[1:3])
    return images[:, rows // 2 :: rows, columns // 2 :: columns].reshape(len(images), -1).astype(np.float64)


def _distances(rows: np.ndarray) -> np.ndarray:
    """Between each pair of rows. A row's distance to itself is infinite."""
    squares = np.square(rows).sum(1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * rows @ rows.T, 0))
    return distances + np.diag(np.full(len(rows), np.inf))


def _groups(labels: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each class, in even parts of at most GROUP."""
    classes = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [part for rows in classes for part in np.array_split(rows, -(-len(rows) // GROUP))]


@dataclasses.dataclass(frozen=True)
class Findings:
    """Each array has an entry for each sample."""

    labels: np.ndarray
    outliers: np.ndarray  # whether it is far outside the real images' range
    repeats: np.ndarray  # whether it has a twin
    chance: np.ndarray  # that it would have a twin, if the samples were real images picked at random


@dataclasses.dataclass(frozen=True)
class Yardstick:
    """What the checks need to know of the real images."""

    ranges: list[Range]  # for each class
    twin_distance: float
    twin_chances: np.ndarray  # for each class: that two of its images, picked at random, are twins

    @classmethod
    def of(cls, dataset: Dataset, by_class: bool) -> "Yardstick":
        """Reads a fixed choice of the images, with as many from each class."""
        labels = dataset.labels if by_class else np.zeros(len(dataset), np.int32)
        counts = np.bincount(labels, minlength=len(dataset.class_names) if by_class else 1)
        rows = dataset.even_rows(max(LEAST_REALS, REALS_OF_A_CLASS * len(counts)), by_class)
        parts = [(textures(images), thumbnails(images)) for images, _ in dataset.subset(rows).chunks(64)]
        measured, small = (np.concatenate(part) for part in zip(*parts, strict=True))
        labels, overall = labels[rows], Range.of(measured)

        distances = _distances(small[np.random.RandomState(0).permutation(len(small))[:LEAST_REALS]])
        nearest = np.where(distances > 1, distances, np.inf).min(1)  # Exact duplicates do not count.
        twin_distance = TWIN_SHARE * float(np.median(nearest)) if np.isfinite(nearest).all() else 1.0
        ranges, chances = [], 1 / np.maximum(counts, 1)
        for label in range(len(counts)):
            own = labels == label
            ranges.append(overall.holding(measured[own]) if by_class and own.any() else overall)
            if (size := own.sum()) > 1:
                chances[label] += (_distances(small[own]) < twin_distance).sum() / (size * (size - 1))
        return cls(ranges, twin_distance, np.minimum(chances, 1))

    def check(self, samples: Dataset) -> Findings:
        """The samples' labels count in the same classes as the real images', or are all 0."""
        outliers, repeats, chance = np.zeros(len(samples), bool), np.zeros(len(samples), bool), np.zeros(len(samples))
        parts = [(textures(images), thumbnails(images)) for images, _ in samples.chunks(64)]
        measured, small = (np.concatenate(part) for part in zip(*parts, strict=True))
        for rows in _groups(samples.labels):
            label = samples.labels[rows[0]]
            outliers[rows] = self.ranges[label].excess(measured[rows]) > 0
            repeats[rows] = _distances(small[rows]).min(1) < self.twin_distance
            chance[rows] = 1 - (1 - self.twin_chances[label]) ** (len(rows) - 1)
        return Findings(samples.labels, outliers, repeats, chance)
