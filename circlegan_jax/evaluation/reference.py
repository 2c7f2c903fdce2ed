"""The real data that images are scored against."""

import contextlib
import dataclasses
import functools

import numpy as np

from circlegan_jax.config.privacy import ELSEWHERE
from circlegan_jax.data.classes import folder_name
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.layout import MissingSplit
from circlegan_jax.data.sources import absolute_source, open_dataset
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of


def relabelled(dataset: Dataset, class_names: list[str], role: str) -> Dataset:
    """With labels that count in `class_names`. Classes are matched by name, since two sets may order them otherwise."""
    index = {folder_name(name): label for label, name in enumerate(class_names)}
    index |= {name: label for label, name in enumerate(class_names)}
    if not dataset.class_names:
        raise UserError(f"{role} have no classes, and class_fid, gan_train and gan_test need them.")
    if unknown := [name for name in dataset.class_names if name not in index]:
        raise UserError(
            f"{role} have classes that the reference lacks: {listing(unknown)}. It has {listing(class_names)}."
        )
    mapping = np.array([index[name] for name in dataset.class_names], np.int32)

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels = dataset.read(rows)
        return images, mapping[labels]

    labels, digest = mapping[dataset.labels], digest_of(dataset.digest, mapping)
    return dataclasses.replace(dataset, read=read, labels=labels, class_names=class_names, digest=digest)


@dataclasses.dataclass(frozen=True)
class Reference:
    dataset: Dataset
    source: str
    data_dir: str = ""

    @classmethod
    def of(cls, model: Model, source: str | None, split: str | None, data_dir: str | None) -> "Reference":
        """The model's own training data, unless `source` names other, at the model's size."""
        data, own = model.config["data"], not source
        source, data_dir = str(source or data["source"]), data_dir or data["data_dir"]
        split, job = split or (data["split"] if own else "train"), Workdir.at(model.path).job(may_write=False)
        if source.startswith(ELSEWHERE):
            raise UserError(
                f"An export does not say where its data, {source.removeprefix(ELSEWHERE)}, is. Give --reference."
            )
        try:
            dataset = open_dataset(source, data["image_size"], data["channels"], split, data_dir, job.count == 1, job)
        except UserError as error:
            raise (UserError(f"{error}\nIf the run's data has moved, give --reference.") if own else error) from None
        return cls(dataset, absolute_source(source), data_dir)

    @functools.cached_property
    def labelled_test(self) -> Dataset | None:
        """The source's test or validation split, if it holds one apart from `dataset`."""
        height, width, channels = self.dataset.shape
        for split in ("test", "validation") if self.dataset.split else ():
            with contextlib.suppress(MissingSplit):
                test = open_dataset(self.source, height if height == width else None, channels, split, self.data_dir)
                if test.class_names and test.digest != self.dataset.digest:
                    return relabelled(test, self.dataset.class_names, "The test images")
        return None

    @functools.cached_property
    def train_and_test(self) -> tuple[Dataset, Dataset, str]:
        """The real images that a classifier learns from, those that it is tested on, and the latter in words."""
        if self.labelled_test:
            return self.dataset, self.labelled_test, f"the {self.labelled_test.split} split"
        if len(self.dataset) < 10:
            raise UserError(f"gan_train and gan_test need 10 or more real images, and there are {len(self.dataset)}.")
        held_out = np.random.RandomState(0).permutation(len(self.dataset)) < len(self.dataset) // 10
        wording = "a fixed random tenth of the reference, held out from the classifier but not from the GAN"
        return self.dataset.subset(np.flatnonzero(~held_out)), self.dataset.subset(np.flatnonzero(held_out)), wording
