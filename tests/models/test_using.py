"""Projection, and D from Python."""

import numpy as np
import pytest
from helpers import circlegan, noise, tiny_config, untrained
from PIL import Image

from circlegan_jax import Model, UserError, export, load, open_dataset, train


@pytest.fixture(scope="module")
def model(finished_run):
    return load(finished_run)


@pytest.mark.slow
def test_projection_recovers_samples_and_their_classes(tmp_path):
    model = untrained("circlegan", **{"data.image_size": 16, "generator.widths": (16, 8), "generator.latent_size": 8})
    found = model.project(targets := model.sample(6, seed=9), steps=200)
    assert np.abs(model.render(found.z, found.labels) / 127.5 - targets / 127.5).mean() < 0.05
    assert found.labels.tolist() == model.labels(6).tolist()
    assert model.project(targets, classes=[7, 8], steps=3).labels.tolist() == [7, 8] * 3


def test_the_project_command_takes_a_source_or_one_image(model, data, tmp_path):
    Image.fromarray(model.sample(1)[0]).resize((30, 20)).save(tmp_path / "one.png")
    for source, count in ((data, 3), (tmp_path / "one.png", 1)):
        out = tmp_path / str(count)
        circlegan("project", f"--workdir={model.path}", f"--images={source}", "--num=3", "--steps=3", f"--out={out}")
        found = np.load(out / "latents.npz")
        results = [np.asarray(Image.open(path)) for path in sorted((out / "results").iterdir())]
        np.testing.assert_array_equal(model.render(found["z"], found["labels"]), results)
        assert len(results) == count and (out / "pairs.png").exists()


def test_an_images_place_on_the_sphere_is_its_own(model, data):
    images, labels = np.load(data)["images"], np.load(data)["labels"]
    points, realness = model.embed(images, labels), model.realness(images, labels)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-5)
    pivots = model.read_discriminator()["params"]["head"]["pivots"][labels]
    np.testing.assert_allclose(realness, -np.abs((points * pivots).sum(1)) / np.linalg.norm(pivots, axis=1), atol=1e-5)
    for rows in ([34], [7, 7, 2]):
        np.testing.assert_allclose(model.embed(images[rows], labels[rows]), points[rows], atol=1e-5)
    each_class = np.stack([model.embed(images, label) for label in range(3)])
    assert (np.abs(each_class - model.embed(images)).max(2).min(0) < 1e-5).all()


def test_keep_takes_each_classs_most_real(model):
    everyone, labels = model.sample(24, seed=2), model.labels(24)
    realness, kept = model.realness(everyone, labels), model.sample(6, seed=2, keep=0.25)
    for label in range(3):
        best = np.sort(realness[labels == label].argsort()[-2:])
        np.testing.assert_array_equal(kept[label::3], everyone[labels == label][best])
    with pytest.raises(UserError, match="keep is the share"):
        model.sample(6, keep=50)


def test_an_export_judges_only_if_it_holds_d(model, tmp_path):
    images = model.sample(4)
    export(model.path, tmp_path / "both", discriminator=True)
    np.testing.assert_array_equal(load(tmp_path / "both").realness(images, 1), model.realness(images, 1))
    export(tmp_path / "both", tmp_path / "g")
    with pytest.raises(UserError, match="--discriminator"):
        load(tmp_path / "g").embed(images)
    with pytest.raises(UserError, match="uint8"):
        model.embed(images / 255)


def test_train_tells_callbacks_and_returns_the_model(data, model, tmp_path):
    heard = []
    returned = train(tiny_config(data), tmp_path, [heard.append])
    assert [(one.step, "loss_d" in one.metrics, bool(one.grid)) for one in heard] == [
        (2, True, False),
        (3, True, True),
        (4, True, False),
        (6, True, True),
    ]
    np.testing.assert_array_equal(heard[1].model.sample(3), load(tmp_path, 3).sample(3))
    assert returned._repr_png_() == model._repr_png_() and train(tiny_config(data), tmp_path).step == 6


def test_a_failing_callback_costs_no_steps(data, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tiny_config(data, checkpoint_every=6), tmp_path, [lambda progress: 1 / 0])
    assert load(tmp_path).step == 3


def test_stripes_and_noise_rank_below_real_images(finished_run, monkeypatch):
    """This D has barely learnt, so it is the texture that tells. The samples are as a trained model's would be."""
    clothes = open_dataset("builtin:fashion_mnist", 8, 3).read(np.arange(512))[0] // 2
    rows, columns = np.indices((8, 8))
    stripes = np.uint8([255 * (lines % 2)[..., None] * colour for lines in (rows, columns) for colour in np.eye(3)])
    spoilt = np.concatenate([stripes, [noise(seed) for seed in range(6)]])
    monkeypatch.setattr(Model, "sample", lambda _, num: np.concatenate([spoilt, clothes])[:num])
    model = load(finished_run)
    assert model.realness(spoilt).max() < np.quantile(model.realness(clothes[256:]), 0.01)
