"""Scores mean what they say."""

import numpy as np
import pytest
from helpers import CLASS_NAMES, circlegan, encoded, noise, write_tree

from circlegan_jax import UserError, evaluate, load_config, open_dataset, prepare
from circlegan_jax.config.sections import EvaluationSettings
from circlegan_jax.evaluation.evaluator import Evaluator
from circlegan_jax.evaluation.reference import Reference


@pytest.fixture
def skewed(tmp_path):
    labels, images = np.repeat([0, 1, 2], [5, 90, 5]), np.stack([noise(n) for n in range(100)])
    np.savez(tmp_path / "skewed.npz", images=images, labels=labels, class_names=CLASS_NAMES)
    return tmp_path / "skewed.npz"


def test_samples_take_the_references_shares_and_the_papers_take_equal_ones(skewed, data):
    def labels(source, shares, num):
        evaluator = Evaluator(EvaluationSettings(class_shares=shares), Reference(open_dataset(source), str(source)))
        return evaluator.labels([*CLASS_NAMES[1:], CLASS_NAMES[0]], num).tolist()

    assert np.bincount(labels(skewed, "reference", 200)).tolist() == [180, 10, 10]
    assert labels(skewed, "equal", 7) == labels(data, "reference", 7) == [0, 1, 2, 0, 1, 2, 0]
    assert [load_config(name).evaluation.class_shares for name in ("imagenet128", "folder")] == ["equal", "reference"]


@pytest.mark.slow
def test_a_run_is_scored_in_those_shares_and_the_report_says_against_what(run, skewed, monkeypatch):
    drawn, score = [], Evaluator.score
    monkeypatch.setattr(
        Evaluator, "score", lambda self, images: drawn.append(images.class_counts) or score(self, images)
    )
    evaluate(run, reference=str(skewed), extractor="classifier", classifier_steps=4, metrics="fid,class_fid", num=20)
    circlegan("report", f"--workdir={run}")
    assert drawn == [[1, 18, 1]] and "skewed.npz: not the training data" in (run / "report.html").read_text()


def test_a_split_that_does_not_exist_is_refused(data, tmp_path):
    photos = write_tree(tmp_path / "photos", {"0.png": encoded(noise(0))})
    prepare(data, tmp_path / "prepared")
    for source in (data, photos, tmp_path / "prepared"):
        with pytest.raises(UserError, match="no split 'test'"):
            open_dataset(source, split="test")


def test_prepared_data_keeps_its_test_split(tmp_path):
    prepare("builtin:fashion_mnist", tmp_path, image_size=8)
    train, test, wording = Reference(open_dataset(tmp_path), str(tmp_path)).train_and_test
    assert (len(train), len(test), wording) == (6000, 2000, "the test split")


def test_duplicates_are_named_as_the_cause_of_empty_balls(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    np.savez(source := tmp_path / "a.npz", images=images.repeat(6, 0), labels=np.arange(48) // 24)
    scores = evaluate(images=source, reference=source, metrics="precision", extractor="classifier", classifier_steps=2)
    assert "100% of the images have 5 or more duplicates" in scores["protocol"]["duplicates"]
