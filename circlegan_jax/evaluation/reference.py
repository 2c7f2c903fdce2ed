"""The real data that images are scored against."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from circlegan_jax.config.privacy import ELSEWHERE
from circlegan_jax.config.sections import DataSettings
from circlegan_jax.data.classes import folder_name
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.layouts.splits import MissingSplit
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.sources import absolute_source, open_source
from circlegan_jax.models.sampling import Model
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.sizes import size_of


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
    return dataset.relabelled(np.array([index[name] for name in dataset.class_names], np.int32), class_names)


@dataclasses.dataclass(frozen=True)
class Reference:
    dataset: Dataset
    source: str
    reading: Reading = dataclasses.field(default_factory=Reading)

    @classmethod
    def of(
        cls, model: Model, source: str | None, split: str | None, data_dir: str | None, **labelling: Any
    ) -> "Reference":
        """The model's own training data, unless `source` names other, at the model's size.

        `labelling` has `labels` and `label_column`, where the user has given them.
        """
        data, own = DataSettings.of_run(model.config), not source
        source, labelling = str(source or data.source), {name: str(value) for name, value in labelling.items() if value}
        reading = data.reading if own else Reading()
        given = {"split": split or reading.split, "data_dir": data_dir or data.data_dir, **labelling}
        reading = dataclasses.replace(reading, **given).located()
        if source.startswith(ELSEWHERE):
            raise UserError(
                f"An export does not say where its data, {source.removeprefix(ELSEWHERE)}, is. Give --reference."
            )
        try:
            dataset = open_source(source, data.target, reading, Workdir.at(model.path).job(may_write=False))
        except UserError as error:
            raise (UserError(f"{error}\nIf the run's data has moved, give --reference.") if own else error) from None
        if data.classes and model.data_class_names and set(model.data_class_names) <= set(dataset.class_names):
            reading = dataclasses.replace(reading, classes=tuple(model.data_class_names))
            dataset = dataset.of_classes(reading.classes)
        return cls(dataset, absolute_source(source), reading)

    @functools.cached_property
    def labelled_test(self) -> Dataset | None:
        """The source's test or validation split, if it holds one apart from `dataset`."""
        height, width, channels = self.dataset.shape
        for split in ("test", "validation") if self.dataset.split else ():
            with contextlib.suppress(MissingSplit):
                reading = dataclasses.replace(self.reading, split=split, classes=())
                test = open_source(self.source, Target(size_of(height, width), channels), reading)
                if self.reading.classes and test.class_names:
                    test = test.of_classes([name for name in self.dataset.class_names if name in test.class_names])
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
