"""The one protocol: samples are held against held-out real images, in the features of one classifier."""

import dataclasses
import functools

import numpy as np

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation import classifier, metrics, neighbours
from circlegan_jax.evaluation.extractors import Extractor
from circlegan_jax.evaluation.features import Features, extract


def imbalance(real_logits: np.ndarray, fake_logits: np.ndarray) -> float:
    """The percentage of samples that would have to change class for the classes to have their real shares."""
    real, fake = (np.bincount(x.argmax(1), minlength=x.shape[1]) / len(x) for x in (real_logits, fake_logits))
    return 50 * float(np.abs(real - fake).sum())


@dataclasses.dataclass(frozen=True)
class Judge:
    train: Dataset
    test: Dataset
    recipe: classifier.Recipe  # of the classifier of real images
    gan_train_recipe: classifier.Recipe  # of one classifier for each run

    @functools.cached_property
    def extractor(self) -> Extractor:
        return classifier.trained_classifier(self.train, self.recipe)

    @functools.cached_property
    def real(self) -> Features:
        return extract(self.extractor, self.test, "Real images", with_logits=True)

    def score(self, images: Dataset) -> dict[str, float]:
        """All but GAN-train, which costs far more."""
        real, fake = self.real, extract(self.extractor, images, "Samples", with_logits=True)
        scores = neighbours.neighbour_metrics(real.values, fake.values)
        scores["distance"] = self._distance(fake)
        scores["imbalance"] = imbalance(real.logits, fake.logits)
        if images.class_names:
            scores["gan_test"] = 100 * float(np.mean(fake.logits.argmax(1) == fake.labels))
        return scores

    def distance(self, images: Dataset) -> float:
        return self._distance(extract(self.extractor, images, "Samples"))

    def _distance(self, fake: Features) -> float:
        return metrics.frechet_distance(self.real.mean, self.real.covariance, fake.mean, fake.covariance)

    def gan_train(self, images: Dataset) -> float:
        pupil = classifier.trained_classifier(images.loaded(), self.gan_train_recipe, "samples")
        return classifier.accuracy(pupil, self.test)
