"""Stored statistics, whether samples help, and defaults that suit the run."""

import numpy as np
import pytest
import scipy.linalg
from helpers import circlegan, write_npz

from circlegan_jax import UserError, evaluate, load_config, open_dataset
from circlegan_jax.config import load_settings
from circlegan_jax.evaluation import classifier, evaluator, extractors
from circlegan_jax.support import console


@pytest.fixture
def corners(monkeypatch):
    """In place of Inception, an image's first pixel."""
    extractor = extractors.Extractor("inception", "", "", "", {}, lambda _, images: (images[:, 0, 0] / 1, None))
    monkeypatch.setattr(extractors, "pretrained_extractor", lambda *_: extractor)


def test_fid_against_a_file_of_mu_and_sigma(corners, data, tmp_path):
    mu, sigma, rows = np.array([80.0, 90, 70]), np.diag([900.0, 400, 100]), np.load(data)["images"][:, 0, 0]
    np.savez(tmp_path / "stats.npz", mu=mu, sigma=sigma)
    scores, own = evaluate(images=data, reference=tmp_path / "stats.npz"), np.cov(rows.T)
    expected = np.square(mu - rows.mean(0)).sum() + np.trace(sigma + own - 2 * scipy.linalg.sqrtm(sigma @ own))
    assert scores["fid"] == pytest.approx(expected, rel=1e-6) and "unverified" in scores["protocol"]


@pytest.mark.parametrize(
    ("changes", "metrics", "message"),
    [
        ({"mu": np.ones(4), "sigma": np.eye(4)}, "fid", "4 features, not 3"),
        ({"mu": -np.ones(3)}, "fid", "negative means"),
        ({"extractor": "dinov2_small"}, "fid", "names dinov2_small"),
        ({"sigma": np.tri(3)}, "fid", "not a finite mean and a covariance"),
        ({"mu": np.array([None] * 3)}, "fid", "plain arrays"),
        ({}, "fid,recall", "only fid"),
    ],
)
def test_statistics_that_cannot_fit_are_refused(corners, data, tmp_path, changes, metrics, message):
    np.savez(tmp_path / "stats.npz", **{"mu": np.ones(3), "sigma": np.eye(3)} | changes)
    with pytest.raises(UserError, match=message):
        evaluate(images=data, reference=tmp_path / "stats.npz", metrics=metrics)


def test_nearest_tells_copies_from_new_images(corners, data, tmp_path):
    fresh = write_npz(tmp_path / "fresh.npz", seed=1)
    copied, new = (evaluate(images=source, reference=data, metrics="nearest")["nearest"] for source in (data, fresh))
    assert evaluate(images=data, reference=data, metrics="nearest", num_reference=9)["nearest"] == 0
    np.savez(tmp_path / "twice.npz", images=np.load(data)["images"].repeat(2, 0))
    assert evaluate(images=fresh, reference=tmp_path / "twice.npz", metrics="nearest")["nearest"] == pytest.approx(
        new, rel=1e-4
    )
    assert copied == 0 and 0.7 < new < 1.4
    assert evaluate(images=fresh, reference=data, metrics="fid", num_reference=9)["protocol"]["reference_images"] == 9


def test_a_mixed_set_is_half_real():
    real, fake = (open_dataset(np.full((n, 4, 4, 1), n, np.uint8), labels=np.arange(n) % 2) for n in (3, 8))
    mixed = evaluator._half_and_half(real, fake)
    images, labels = mixed.read(np.arange(len(mixed)))
    assert images[:, 0, 0, 0].tolist() == [3, 8] * 8 and labels.tolist() == mixed.labels.tolist()


@pytest.mark.slow
def test_gan_mixed_stands_beside_the_real_images_alone(data, tmp_path, capsys):
    wrong = dict(np.load(write_npz(tmp_path / "wrong.npz", count=90)))
    np.savez(tmp_path / "wrong.npz", **wrong | {"labels": (wrong["labels"] + 1) % 3})
    flags = (f"--reference={data}", "--metrics=gan_train,gan_mixed", "--classifier_steps=40")
    circlegan("evaluate", f"--images={write_npz(tmp_path / 'right.npz', seed=3)}", *flags)
    assert capsys.readouterr().out.count("100 (real images alone: 100)") == 2
    assert (
        evaluate(images=tmp_path / "wrong.npz", reference=data, metrics="gan_train", classifier_steps=40)["gan_train"]
        == 0
    )


def test_only_the_papers_keep_the_papers_schedule():
    assert classifier.recipe_for(load_settings("cifar10").evaluation, 50_000) == classifier.PUBLISHED
    assert [classifier.recipe_for(load_settings("folder").evaluation, n).steps for n in (100, 3300, 10**6)] == [
        500,
        1000,
        3000,
    ]
    assert load_config("folder").evaluation.num_samples <= 5000


def test_long_work_says_once_how_long_it_will_take(monkeypatch, capsys):
    forecast = console.Forecast("Counting", 5400)
    for now in range(2, 40, 2):
        monkeypatch.setattr(console.time, "monotonic", lambda now=now: now)
        forecast.tick()
    assert capsys.readouterr().out == "Counting will take about 3 hours.\n"
