"""What every source opens as."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from circlegan_jax.data.classes import chosen_classes, readable
from circlegan_jax.data.pixels.fitting import fitting_notes
from circlegan_jax.data.pixels.images import Target, stack_on_all_cores, to_pixels
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

MEMORY_LIMIT = 2 << 30  # bytes of decoded images that are held in memory
Rows = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset(Sequence[tuple[np.ndarray, int]]):
    """A sequence of (uint8 HWC image, label). With no classes, `class_names` is empty and every label is 0."""

    read: Rows = dataclasses.field(repr=False)  # row numbers to their images and their int32 labels
    size: int
    shape: tuple[int, int, int]
    class_names: list[str]
    digest: str  # of the source's content: the same wherever it lies, packed or not, and at any size
    labels: np.ndarray = dataclasses.field(repr=False)
    earlier_shapes: tuple[tuple[int, ...], ...] = ()  # that the pixels were resized to on the way
    in_memory: bool = False
    split: str | None = None  # None where the source has no splits
    origin: str = ""  # the first source's name, which preparing keeps
    labelled_by: str = ""  # where the classes came from, in words
    notes: tuple[str, ...] = ()  # on what was left out of the source, or changed

    @classmethod
    def of_arrays(cls, images: np.ndarray, labels: np.ndarray, class_names: list[str], digest: str) -> "Dataset":
        """From uint8 NHWC images that are in memory."""
        labels = labels.astype(np.int32)
        shape = (images.shape[1], images.shape[2], images.shape[3])
        return cls(lambda rows: (images[rows], labels[rows]), len(images), shape, class_names, digest, labels, (), True)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(self.size)[index]]
        images, labels = self.read(np.array([range(self.size)[operator.index(index)]]))
        return images[0], int(labels[0])

    @property
    def class_counts(self) -> list[int]:
        """How many images each class has."""
        return np.bincount(self.labels, minlength=len(self.class_names)).tolist() if self.class_names else []

    @property
    def nbytes(self) -> int:
        """The size of all the pixels."""
        return self.size * int(np.prod(self.shape))

    @property
    def pixel_digest(self) -> str:
        """Changes whenever a pixel or a label might."""
        return digest_of(self.digest, self.earlier_shapes, self.shape, self.class_names)

    @property
    def detail(self) -> int:
        """The smallest side that the pixels have had on the way here."""
        return min(min(shape[:2]) for shape in (*self.earlier_shapes, self.shape))

    def chunks(self, rows: int = 256) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All the images and labels in order, `rows` at a time."""
        for start in range(0, self.size, rows):
            yield self.read(np.arange(start, min(start + rows, self.size)))

    def subset(self, rows: np.ndarray) -> "Dataset":
        """Those rows alone."""
        labels, digest = self.labels[rows], digest_of(self.digest, rows)
        return dataclasses.replace(
            self, read=lambda at: self.read(rows[at]), size=len(rows), labels=labels, digest=digest
        )

    def even_rows(self, count: int, by_class: bool = True) -> np.ndarray:
        """A fixed random choice of rows, in order, as even among the classes as their sizes allow."""
        shuffled = np.random.RandomState(0).permutation(self.size)
        labels = self.labels[shuffled] if by_class else np.zeros(self.size, np.int32)
        order = np.argsort(labels, kind="stable")
        place_in_class = np.arange(self.size) - np.searchsorted(labels[order], labels[order])
        return np.sort(shuffled[order][np.argsort(place_in_class, kind="stable")[:count]])

    def relabelled(self, mapping: np.ndarray, class_names: list[str]) -> "Dataset":
        """With each label replaced by `mapping[label]`."""
        labels, digest = mapping[self.labels], digest_of(self.digest, mapping)
        return dataclasses.replace(
            self,
            read=lambda rows: (self.read(rows)[0], labels[rows]),
            labels=labels,
            class_names=class_names,
            digest=digest,
        )

    def of_classes(self, classes: Sequence[str | int]) -> "Dataset":
        """Those classes alone, by name or index, in the order that they have here."""
        if not classes or len(kept := chosen_classes(classes, self.class_names)) == len(self.class_names):
            return self
        mapping = np.searchsorted(kept, np.arange(len(self.class_names))).astype(np.int32)
        if not len(rows := np.flatnonzero(np.isin(self.labels, kept))):
            raise UserError(f"The classes in data.classes ({listing(classes)}) have no images.")
        return self.subset(rows).relabelled(mapping, [self.class_names[label] for label in kept])

    def converted(self, target: Target) -> "Dataset":
        """The same rows, resized as they are read."""
        if (shape := target.shape_for(self.shape)) == self.shape:
            return self

        def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            images, labels = self.read(rows)
            return stack_on_all_cores(lambda image: to_pixels(image, target), images), labels

        earlier = (*self.earlier_shapes, self.shape)
        return dataclasses.replace(self, read=read, shape=shape, earlier_shapes=earlier, in_memory=False)

    def loaded(self) -> "Dataset":
        """The same rows in memory, if they fit."""
        if self.in_memory or self.nbytes > MEMORY_LIMIT:
            return self
        images, labels = np.empty((self.size, *self.shape), np.uint8), np.empty(self.size, np.int32)
        for index, chunk in enumerate(self.chunks(256)):
            images[256 * index :][:256], labels[256 * index :][:256] = chunk
        return dataclasses.replace(self, read=lambda rows: (images[rows], labels[rows]), labels=labels, in_memory=True)

    @property
    def remarks(self) -> list[str]:
        """All that its owner may not expect: what was left out, cropped heavily or enlarged."""
        steps = itertools.pairwise((*self.earlier_shapes, self.shape))
        resized = (fitting_notes({(old[0], old[1]): self.size}, (new[0], new[1])) for old, new in steps)
        empty = [name for name, count in zip(self.class_names, self.class_counts, strict=True) if not count]
        unlearnt = (
            [f"These classes have no images, so nothing can be learnt of them: {listing(empty)}."] if empty else []
        )
        return [*self.notes, *itertools.chain(*resized), *unlearnt]

    def describe(self) -> str:
        """Its size and its classes in a line, and a line for each remark."""
        height, width, channels = self.shape
        colours = {1: "grey", 2: "grey and alpha", 3: "RGB", 4: "RGBA"}[channels]
        names = [
            f"{readable(name)} ({count:,})" for name, count in zip(self.class_names, self.class_counts, strict=True)
        ]
        origin = f", from {self.labelled_by}" if self.labelled_by else ""
        classes = f"in {len(names):,} classes{origin}: {listing(names)}" if names else "with no classes"
        return "\n  ".join([f"{self.size:,} {colours} images of {width}x{height}, {classes}", *self.remarks])
