"""A run notices stripes, noise and collapse, and sound samples raise no alarm."""

import json

import numpy as np
import pytest
from helpers import circlegan, kept_steps, metrics, tiny_config, write_npz

from circlegan_jax import load, open_dataset, train
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.evaluation.health import Yardstick
from circlegan_jax.models.sampling import Model
from circlegan_jax.training.watch import fault_of

COUNT = 1000


@pytest.fixture(scope="module")
def clothes():
    return open_dataset("builtin:fashion_mnist")


@pytest.fixture(scope="module")
def yardstick(clothes):
    return Yardstick.of(clothes.subset(np.arange(3000)), by_class=True)


def unseen(clothes, seed):
    return clothes.read(np.sort(3000 + np.random.default_rng(seed).choice(3000, COUNT, replace=False)))


def judged(yardstick, clothes, images, labels):
    found = yardstick.check(Dataset.of_arrays(images, labels, clothes.class_names, ""))
    return found, {measure: fault_of(measure, found, clothes.class_names) for measure in ("outliers", "repeats")}


def planted(kind, shape):
    rows, columns = np.indices(shape[1:3])
    noise = np.random.default_rng(0).integers(0, 256, shape)
    patterns = {"across": rows % 2, "down": columns % 2, "wide": columns // 2 % 2, "checks": (rows + columns) % 2}
    if kind in patterns:
        return np.broadcast_to(255 * patterns[kind][..., None], shape).astype(np.uint8)
    return (noise if kind == "noise" else np.full(shape, 90)).astype(np.uint8)


@pytest.mark.parametrize("seed", range(5))
def test_other_real_images_raise_no_alarm(yardstick, clothes, seed):
    found, faults = judged(yardstick, clothes, *unseen(clothes, seed))
    assert not any(faults.values()) and found.outliers.mean() < 0.005 and found.repeats.mean() < 0.02


@pytest.mark.parametrize("kind", ["across", "down", "wide", "checks", "noise", "blank"])
def test_one_ruined_sample_in_twenty_is_found(yardstick, clothes, kind):
    images, labels = unseen(clothes, 0)
    images[::20] = planted(kind, images[::20].shape)
    found, faults = judged(yardstick, clothes, images, labels)
    assert found.outliers[::20].all() and found.outliers.mean() < 0.055 and "far outside" in faults["outliers"]


def test_one_collapsed_class_is_named(yardstick, clothes):
    images, labels = unseen(clothes, 0)
    bags = np.flatnonzero(labels == clothes.class_names.index("Bag"))
    jitter = np.random.default_rng(0).integers(0, 6, images[bags].shape, np.uint8)
    images[bags] = np.minimum(images[bags[np.arange(len(bags)) % 3]], 250) + jitter
    _, faults = judged(yardstick, clothes, images, labels)
    assert faults["repeats"].endswith("above all in Bag") and not faults["outliers"]


def test_a_few_photos_drawn_faithfully_are_no_collapse(clothes):
    few = clothes.subset(clothes.even_rows(100))
    images, labels = few.read(np.random.default_rng(0).integers(0, 100, COUNT))
    found, faults = judged(Yardstick.of(few, by_class=True), clothes, images, labels)
    assert found.repeats.mean() > 0.9 and not any(faults.values())


def draw_stripes_from(monkeypatch, data, step):
    """Until then, the samples are further images of the data's kind."""
    others = np.load(write_npz(data.with_name("others.npz"), count=1026, seed=1))["images"]

    def as_dataset(model, num, classes=None, *rest):
        labels = model.labels(num, classes)
        images = others[3 * (np.arange(num) % 342) + labels]
        if model.step >= step and model.weights == "raw":
            images[labels == 1] = planted("down", images[labels == 1].shape)
        return Dataset.of_arrays(images, labels, model.class_names, "")

    monkeypatch.setattr(Model, "as_dataset", as_dataset)


def test_a_run_that_goes_bad_says_so_and_keeps_its_last_sound_step(tmp_path, monkeypatch, capsys):
    draw_stripes_from(monkeypatch, data := write_npz(tmp_path / "data.npz"), step=6)
    config, run = tiny_config(data, steps=9, keep_last=1, keep_older=0), tmp_path / "run"
    train(config, run)
    said = "".join(capsys.readouterr())
    assert "at step 6, 33" in said and "last sound step is 3" in said and "the samples are not sound" in said
    assert {row["step"]: row["outliers"] > 0.3 for row in metrics(run) if "outliers" in row} == {3: 0, 6: 1, 9: 1}
    assert list(json.loads((run / "health.json").read_text())["checks"][-1]["classes"]) == ["grey, <b>mid</b>"]

    config.steps = 12  # A resume remembers it.
    train(config, run)
    assert kept_steps(run) == [3, 12] and load(run, 3).step == 3
    circlegan("report", f"--workdir={run}")
    page = (run / "report.html").read_text()
    assert "The last sound step is 3." in page and "<b>mid</b>" not in page


def test_a_sound_run_keeps_no_more_than_it_was_asked_to(tmp_path, monkeypatch, capsys):
    draw_stripes_from(monkeypatch, data := write_npz(tmp_path / "data.npz"), step=100)
    train(tiny_config(data, keep_last=1, keep_older=0), tmp_path / "run")
    assert "sound" not in "".join(capsys.readouterr()).replace(str(tmp_path), "") and kept_steps(tmp_path / "run") == [
        6
    ]
