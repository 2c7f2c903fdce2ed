"""Scores images or a model under one protocol, and records that protocol beside the scores."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from circlegan_jax.config.sections import EvaluationSettings
from circlegan_jax.config.settings import Settings
from circlegan_jax.data.classes import folder_name, readable
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.pixels.images import Target
from circlegan_jax.evaluation import classifier, extractors, features, metrics, neighbours
from circlegan_jax.evaluation.features import Features
from circlegan_jax.evaluation.memo import remembered
from circlegan_jax.evaluation.reference import Reference, relabelled
from circlegan_jax.evaluation.statistics import Statistics
from circlegan_jax.models.sampling import Model
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

BY_NEIGHBOURS = {"precision", "recall", "density", "coverage", "nearest"}
BY_ACCURACY = {"gan_train", "gan_test", "gan_mixed"}
BY_CLASS = {"class_fid", *BY_ACCURACY}
LEAST_IMAGES = {"is": metrics.IS_SPLITS, **dict.fromkeys(BY_NEIGHBOURS, neighbours.NEIGHBOURS + 1)}


def shown(name: str, value: float, protocol: dict[str, Any]) -> str:
    """A score, and beside an accuracy, that of a classifier which learnt from the real images alone."""
    ceiling = protocol.get("gan_train_of_real_images") if name in ("gan_train", "gan_mixed") else None
    return f"{value:.5g}" + ("" if ceiling is None else f" (real images alone: {ceiling:.5g})")


def is_better(name: str, value: float, than: float) -> bool:
    return value < than if name.startswith(("fid", "kid", "class_fid")) else value > than


@dataclasses.dataclass(frozen=True)
class Scores:
    values: dict[str, float]  # in the order asked for
    protocol: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {**self.values, "protocol": self.protocol}


class Evaluator:
    def __init__(
        self, settings: EvaluationSettings, reference: Reference | Statistics | None, batch_size: int = 0
    ) -> None:
        extractors.check_name(settings.extractor, settings.metrics)
        self.settings, self.wanted = settings, set(settings.metrics)
        self.batch_size, self._reference = batch_size, reference if isinstance(reference, Reference) else None
        self.statistics = reference if isinstance(reference, Statistics) else None
        if self.statistics and (self.wanted - {"fid", "is"} or settings.extractor == "classifier"):
            raise UserError("A file of mu and sigma gives only fid, by a pretrained extractor. The rest need images.")
        if not self.wanted:
            raise UserError("Name at least one metric (evaluation.metrics).")
        if (self.wanted & BY_CLASS or settings.extractor == "classifier") and not self.reference.dataset.class_names:
            raise UserError("class_fid, the gan_ metrics and the classifier extractor need a reference with classes.")

    @classmethod
    def for_training(cls, settings: Settings, dataset: Dataset) -> "Evaluator":
        """Finds now what would stop the first scoring, hours in."""
        data, count = settings.data, settings.evaluation.num_samples
        evaluator = cls(settings.evaluation, Reference(dataset, data.source, data.reading))
        names = dataset.class_names if data.num_classes and settings.generator.network.uses_labels else []
        evaluator.check(
            dataclasses.replace(dataset, size=count, class_names=names, labels=evaluator.labels(names, count))
        )
        if evaluator.wanted - BY_ACCURACY:
            evaluator.extractor  # noqa: B018
        return evaluator

    @property
    def reference(self) -> Reference:
        if self._reference is None:
            raise UserError("These metrics compare with real images. Give --reference=SOURCE.")
        return self._reference

    @property
    def uses_classifier(self) -> bool:
        return bool(self.wanted & BY_ACCURACY) or self.settings.extractor == "classifier"

    @property
    def protocol_digest(self) -> str:
        settings = dataclasses.replace(self.settings, every=0, extractor_weights="", metrics=self.settings.metrics[:1])
        extras = ["skewed"] * self._is_skewed + [settings.num_reference] * bool(settings.num_reference)
        by_accuracy = settings.metrics[0] in BY_ACCURACY and not (
            settings.classifier_steps and settings.classifier_depth
        )
        return digest_of(settings, *extras, *["fitted"] * (by_accuracy and settings.classifier_schedule == "fitted"))

    @property
    def _is_skewed(self) -> bool:
        return self.settings.class_shares == "reference" and len(set(self.reference.dataset.class_counts)) > 1

    def labels(self, class_names: list[str], num: int) -> np.ndarray:
        """The classes to draw. In equal shares, a model that had collapsed onto a skewed set's main class would win."""
        counts = np.ones(len(class_names) or 1)
        if self.settings.class_shares == "reference" and self._reference:
            real = dict(zip(self.reference.dataset.class_names, self.reference.dataset.class_counts, strict=True))
            found = np.array([real.get(name, real.get(folder_name(name), 0)) for name in class_names])
            counts = found if found.any() else counts
        # The k-th sample of a class falls due at (k + 1/2) / its count. With equal counts, the classes take turns.
        due = [(np.arange(math.ceil(num * count / counts.sum())) + 0.5) / max(count, 1) for count in counts]
        labels = np.repeat(np.arange(len(counts), dtype=np.int32), list(map(len, due)))
        return labels[np.argsort(np.concatenate(due), kind="stable")[:num]]

    @functools.cached_property
    def extractor(self) -> extractors.Extractor:
        if self.settings.extractor == "classifier":
            return classifier.trained_classifier(self.reference.dataset, classifier.QUICK.changed_by(self.settings))
        return extractors.pretrained_extractor(self.settings.extractor, self.settings.extractor_weights)

    def check(self, images: Dataset) -> None:
        """Refuses, before any work, what the metrics cannot score."""
        compares = self.wanted - {"is"} and not self.statistics
        sets = {"images": images} | ({"reference images": self.reference.dataset} if compares else {})
        for metric in self.settings.metrics:
            for role, dataset in sets.items():
                if len(dataset) < (least := LEAST_IMAGES.get(metric, 2)) and (metric != "is" or dataset is images):
                    raise UserError(f"{metric} needs {least} or more {role}, and there are {len(dataset)}.")
        if self.uses_classifier and images.shape[:2] != (shape := self.reference.dataset.shape[:2]):
            raise UserError(f"A classifier needs one size, not {images.shape[:2]} and {shape}. Give --image_size.")
        if self.wanted & BY_CLASS:
            images = relabelled(images, self.reference.dataset.class_names, "The images")
        if self.wanted & BY_ACCURACY:
            self.reference.train_and_test  # noqa: B018
        if "class_fid" in self.wanted:
            counts = zip(images.class_names, images.class_counts, self.reference.dataset.class_counts, strict=True)
            # In a skewed reference's shares, a rare class may get one sample. It is left out, if others remain.
            least = 2 if self._is_skewed and max(images.class_counts) > 1 else 1
            if few := [name for name, fake, real in counts if fake >= least and min(fake, real) < 2]:
                raise UserError(f"class_fid needs 2 or more images of a class on each side, unlike {listing(few)}.")

    def score_model(self, model: Model, seed: int = 0, truncation: float | None = None, keep: float = 1) -> Scores:
        labels = self.labels(model.class_names, self.settings.num_samples)
        scores = self.score(
            model.as_dataset(len(labels), labels if model.class_names else None, seed, truncation, keep)
        )
        drawn = {"step": model.step, "weights": model.weights, "seed": seed, "truncation": truncation}
        drawn |= {"keep": keep} if keep < 1 else {}
        drawn["class_shares"] = self.settings.class_shares if self._reference else "equal"
        return Scores(scores.values, drawn | scores.protocol)

    def score(self, images: Dataset) -> Scores:
        self.check(images)
        images, protocol = features.in_folder_order(images), {"images": len(images), "image_shape": images.shape}
        if self._reference:
            real = self.reference
            protocol |= {"reference": real.source, "split": real.dataset.split, "reference_images": len(real.dataset)}
            protocol["reference_digest"] = real.dataset.digest
            protocol |= {"reference_shape": real.dataset.shape, "data_resize": "centre crop, Pillow bilinear"}
            if images.shape[:2] != real.dataset.shape[:2]:
                protocol["sizes_differ"] = (
                    "The two sets differ in size, which counts against the images. See --image_size."
                )
            if self.uses_classifier:
                images = images.converted(Target(channels=real.dataset.shape[2]))
        if self.wanted & BY_CLASS:
            images = relabelled(images, self.reference.dataset.class_names, "The images")
        by_features = self._by_features(images, protocol) if self.wanted - BY_ACCURACY else {}
        values = by_features | (self._by_accuracy(images, protocol) if self.wanted & BY_ACCURACY else {})
        named = {
            name + (self.extractor.suffix if name in by_features else ""): values[name]
            for name in self.settings.metrics
        }
        return Scores(named, protocol)

    @functools.cached_property
    def real_features(self) -> Features:
        dataset, most = self.reference.dataset, self.settings.num_reference
        if 0 < most < len(dataset):
            dataset = dataset.subset(np.sort(np.random.RandomState(0).permutation(len(dataset))[:most]))
        return self._features_of(dataset)

    def _features_of(self, reals: Dataset) -> Features:
        dataset = features.in_folder_order(reals)
        key = ("features", dataset.pixel_digest, self.extractor.name, self.extractor.digest)
        return Features(
            **remembered(
                key, lambda: vars(features.extract(self.extractor, dataset, "Real images", False, self.batch_size))
            )
        )

    def _by_features(self, images: Dataset, protocol: dict[str, Any]) -> dict[str, float]:
        extractor, values = self.extractor, {}
        protocol |= {"extractor": extractor.name, "extractor_sha256": extractor.digest, "resize": extractor.resize}
        if extractor.name == "classifier":
            protocol["extractor_recipe"] = dataclasses.asdict(classifier.QUICK.changed_by(self.settings))
        if self.statistics:
            protocol |= self.statistics.checked_against(extractor)
        fake = features.extract(extractor, images, "Images", "is" in self.wanted, self.batch_size)
        if "is" in self.wanted:
            values["is"], protocol["is_std"] = metrics.inception_score(fake.logits)
        if self.wanted <= {"is", *BY_ACCURACY}:
            return values
        if stored := self.statistics:
            return values | {
                "fid": metrics.frechet_distance(fake.mean, fake.covariance, stored.mean, stored.covariance)
            }
        real = self.real_features
        protocol["reference_images"] = min(self.settings.num_reference or math.inf, len(self.reference.dataset))
        protocol["rows_kept"] = {"images": len(fake.values), "reference": len(real.values)}
        if self.wanted & {"fid", "class_fid"} and min(len(images), protocol["reference_images"]) < 50_000:
            protocol["note"] = "A Fréchet distance is biased upwards on few images. Compare it only at equal counts."
        if "fid" in self.wanted:
            values["fid"] = metrics.frechet_distance(fake.mean, fake.covariance, real.mean, real.covariance)
        if "kid" in self.wanted:
            values["kid"], protocol["kid_std"] = metrics.kernel_distance(fake.values, real.values)
        if self.wanted & BY_NEIGHBOURS:
            values |= neighbours.neighbour_metrics(real.values, fake.values)
            if (share := values.pop("with_no_radius")) > 0:
                protocol["duplicates"] = (
                    f"{share:.0%} of the images have {neighbours.NEIGHBOURS} or more duplicates, so their radii are "
                    "zero, which lowers precision, recall, density and coverage. Remove duplicates from real data."
                )
            if "nearest" in self.wanted and protocol["reference_images"] < len(self.reference.dataset):
                everyone = self._features_of(self.reference.dataset)  # A copy of any image counts.
                values["nearest"] = neighbours.neighbour_metrics(everyone.values, fake.values)["nearest"]
            protocol["neighbours"] = neighbours.NEIGHBOURS
        if "class_fid" in self.wanted:
            protocol["class_fids"] = distances = _class_distances(fake, real, images.class_names)
            values["class_fid"] = float(np.mean(list(distances.values())))
        return values

    def _by_accuracy(self, images: Dataset, protocol: dict[str, Any]) -> dict[str, float]:
        train, test, wording = self.reference.train_and_test
        recipe, values = classifier.recipe_for(self.settings, len(train)), {}
        protocol |= {"classifier_recipe": dataclasses.asdict(recipe), "test_set": wording, "test_images": len(test)}
        images = images.loaded()
        of_reals = classifier.trained_classifier(train, recipe)
        protocol["gan_train_of_real_images"] = classifier.accuracy(of_reals, test)
        if "gan_test" in self.wanted:
            values["gan_test"] = classifier.accuracy(of_reals, images)
        if "gan_train" in self.wanted:
            values["gan_train"] = classifier.accuracy(classifier.trained_classifier(images, recipe, "samples"), test)
        if "gan_mixed" in self.wanted:
            of_both = classifier.trained_classifier(_half_and_half(train, images), recipe, "real images and samples")
            values["gan_mixed"] = classifier.accuracy(of_both, test)
            if not self.reference.labelled_test:
                protocol["leak"] = (
                    "The GAN has seen the test images, which flatters gan_mixed. Give the data a test split."
                )
        return values


def _half_and_half(real: Dataset, fake: Dataset) -> Dataset:
    """Even rows are real and odd ones fake. The smaller set repeats, so that neither drowns the other."""

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels = np.empty((len(rows), *real.shape), np.uint8), np.empty(len(rows), np.int32)
        for side, dataset in enumerate((real, fake)):
            if (own := rows % 2 == side).any():
                images[own], labels[own] = dataset.read(rows[own] // 2 % len(dataset))
        return images, labels

    each = max(len(real), len(fake))
    labels = np.stack([np.resize(real.labels, each), np.resize(fake.labels, each)], 1).ravel()
    return dataclasses.replace(real, read=read, size=2 * each, labels=labels)


def _class_distances(fake: Features, real: Features, class_names: list[str]) -> dict[str, float]:
    """A class is left out if a large set's random cut kept fewer than two of its images."""
    distances = {}
    for label, name in enumerate(class_names):
        pair = fake.values[fake.labels == label], real.values[real.labels == label]
        if min(map(len, pair)) >= 2:
            title = name if readable(name) == name else f"{name} {readable(name)}"
            distances[title] = metrics.frechet_distance_of_rows(*pair)
    return distances
