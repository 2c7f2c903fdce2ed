"""Images that are not square, and RGBA, from the files to the export."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import circlegan, encoded, make_gan, tiny_config, tiny_flags, write_tree
from PIL import Image

import circlegan_jax
from circlegan_jax import UserError, load_config, open_dataset
from circlegan_jax.data.pixels.images import as_rgb
from circlegan_jax.methods import augment
from circlegan_jax.support.config_files import find_config
from circlegan_jax.support.user_code import run_file

METHODS = run_file(str(find_config("quickstart")[0])).METHODS


def rgba(seed, height=8, width=12):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)


def test_the_crop_keeps_the_middle_and_the_alpha(tmp_path):
    source = write_tree(tmp_path, {"a.png": encoded(rgba(0, 12, 12))})
    np.testing.assert_array_equal(open_dataset(source, "12x8", 4)[0][0], rgba(0, 12, 12)[2:10])
    np.testing.assert_allclose(open_dataset(source, "4x12", 3)[0][0], as_rgb(rgba(0, 12, 12)[:, 4:8]), atol=1)


def test_a_colour_that_is_not_seen_does_not_bleed(tmp_path):
    image = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]]).repeat(2, 0)
    assert open_dataset(write_tree(tmp_path, {"a.png": encoded(image)}), 1, 4)[0][0].tolist() == [[[255, 0, 0, 128]]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", ["48x32", "32x48"])
def test_every_family_takes_any_shape(method, size):
    gan = make_gan(load_config(f"quickstart:{method}", {"data.image_size": size, "data.channels": 4}))
    g, _ = jax.eval_shape(gan.init, jax.random.key(0))
    z, labels = jnp.zeros((2, 64)), jnp.zeros(2, int)
    images, _ = jax.eval_shape(lambda g: gan.generator.apply(g, z, labels, mutable=True), g)
    assert images.shape == (2, int(size[3:]), int(size[:2]), 4)
    assert ("attention8" in g["params"]) == bool(getattr(gan.settings.generator.network, "attention", ()))


@pytest.mark.parametrize(
    ("config", "size", "nearest"),
    [
        ("folder", "178x219", "176x220 or 180x220"),
        ("folder", 51, "52"),
        ("folder", 2000, "1024"),
        ("imagenet128", "100x70", "96x64"),
    ],
)
def test_a_size_is_refused_with_the_nearest(config, size, nearest):
    with pytest.raises(UserError, match=f"can make is {nearest}.$"):
        make_gan(load_config(config, {"data.image_size": size}))
    assert make_gan(load_config(config, {"data.image_size": nearest.split()[0]}))


@pytest.mark.parametrize("size", ["0x64", "64x", "-4", 6.5, "big"])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(UserError, match=r"data.image_size: .* such as 96x64"):
        load_config("folder", {"data.image_size": size})


def test_augmentation_follows_each_side_and_leaves_alpha():
    key, ones = jax.random.key(0), jnp.ones((500, 8, 32, 4))
    assert np.array_equal(augment.color(key, ones)[..., 3], ones[..., 3])
    for change, (rows, columns) in ((augment.translation, (1, 4)), (augment.cutout, (4, 16))):
        zero = np.asarray(change(key, ones))[..., 0] == 0
        reduce = np.all if change is augment.translation else np.any
        assert (reduce(zero, 2).sum(1).max(), reduce(zero, 1).sum(1).max()) == (rows, columns)


@pytest.mark.slow
def test_from_a_table_of_rgba_files_to_an_export(tmp_path, capsys):
    rows = [(f"{row}.png", ["pug", "collie", "cat"][row % 3]) for row in range(24)]
    source = write_tree(tmp_path / "photos", {name: encoded(rgba(row)) for row, (name, _) in enumerate(rows)})
    (table := tmp_path / "private" / "labels.csv").parent.mkdir()
    table.write_text("file,breed\n" + "".join(f"{name},{breed}\n" for name, breed in rows))
    run, data = tmp_path / "run", {"data__image_size": "16x8", "data__channels": 4, "data__labels": table}
    options = {
        "steps": 3,
        "augment": "color,translation,cutout",
        "generator__attention": 8,
        "data__classes": "pug,collie",
    }
    circlegan("train", f"--workdir={run}", *tiny_flags(source, **data, **options))
    assert "16 RGBA images of 16x8, in 2 classes, from labels.csv, column breed" in capsys.readouterr().out
    assert Image.open(run / "reals.png").height == Image.open(run / "samples" / "0000003.png").height

    circlegan_jax.export(run, tmp_path / "export")
    assert "private" not in (tmp_path / "export" / "model.json").read_text()
    model = circlegan_jax.load(tmp_path / "export")
    images = model.sample(4)
    assert images.shape == (4, 8, 16, 4) and model.class_names == ["collie", "pug"]
    circlegan_jax.save_samples(model, tmp_path / "pngs", 4)
    np.testing.assert_array_equal(open_dataset(tmp_path / "pngs", channels=4)[0][0], images[0])
    for command in ("attention", "nearest", "interpolate"):
        circlegan(command, f"--workdir={run}", "--num=2", f"--out={tmp_path / command}.jpg")
    scoring = ["--extractor=classifier", "--classifier_steps=2", "--metrics=fid", "--num=8", f"--out={tmp_path}/s.json"]
    circlegan("evaluate", f"--workdir={run}", *scoring)
    assert json.loads((tmp_path / "s.json").read_text())["protocol"]["reference_images"] == 16

    tuned = {"data.source": str(source), "finetune_from": str(run), "batch_size": 8}
    assert "16x8 px" in circlegan_jax.dry_run(load_config("folder", tuned))


def test_prepared_data_keeps_its_alpha(tmp_path):
    circlegan_jax.prepare(rgba(0)[None], tmp_path / "out", channels=4)
    np.testing.assert_array_equal(open_dataset(tmp_path / "out")[0][0], rgba(0))
    assert tiny_config(tmp_path / "out", data__image_size="8x8").data.image_size == 8
