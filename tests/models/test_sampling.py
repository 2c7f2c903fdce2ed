import os
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CLASS_NAMES, circlegan, tiny_config, untrained
from PIL import Image

from circlegan_jax import UserError, load, open_dataset, train
from circlegan_jax.evaluation.neighbours import nearest_images
from circlegan_jax.models.exports import write_export
from circlegan_jax.reporting.attention import attention_maps


@pytest.fixture(scope="module")
def model(finished_run):
    return load(finished_run)


def test_an_image_depends_only_on_its_seed_index_and_class(model):
    many = model.sample(300, seed=4)
    assert many.dtype == np.uint8 and many.shape == (300, 8, 8, 3)
    np.testing.assert_array_equal(model.sample(5, seed=4), many[:5])
    np.testing.assert_array_equal(model.sample(9, classes="dark", seed=4)[::3], many[:9:3])
    np.testing.assert_array_equal(model.from_latents(model.latents(7, 4), [0, 1, 2]), many[:7])
    assert not np.array_equal(model.sample(5, seed=5), many[:5])


def test_steps_and_weights_can_be_chosen(finished_run, model):
    older, raw = load(finished_run / "checkpoints" / "3"), load(finished_run, weights="raw")
    assert (model.step, older.step, load(finished_run, 3).step, model.class_names) == (6, 3, 3, CLASS_NAMES)
    assert not np.array_equal(
        raw.variables["statistics"]["out_norm"]["mean"], model.variables["statistics"]["out_norm"]["mean"]
    )
    for step, message in ((4, "keeps steps 3, 6"), ("best", "no best step")):
        with pytest.raises(UserError, match=message):
            load(finished_run, step)


def test_standing_statistics_are_those_of_mixed_classes(model):
    z, labels = model.latents(4096), model.labels(4096)
    whole = model.module.apply({"params": model.variables["params"]}, z, labels)
    assert np.abs(model.generator(z, labels) - whole).mean() < 0.15 * whole.std()


def test_truncation(model):
    z = model.latents(2000, truncation=0.5)
    assert np.abs(z).max() <= 0.5 and z.std() == pytest.approx(0.284, abs=0.01)
    assert model.latents(2000).std() == pytest.approx(1, abs=0.03)


def test_a_path_passes_through_its_stops(model):
    z = model.latents(3)
    path = model.interpolate(z, [0, 2, 1], frames=4)
    assert len(path) == 7 and not np.array_equal(path[1], path[0])
    np.testing.assert_allclose(path[::3], model.from_latents(z, [0, 2, 1]), atol=1)


def test_the_generator_works_under_jit_and_grad(model):
    z, direction = model.latents(2), model.latents(2, seed=1)
    brightness = jax.jit(lambda z: model.generator(z, jnp.array([0, 2])).mean())
    slope = (jax.grad(brightness)(z) * direction).sum()
    assert slope == pytest.approx(
        float(brightness(z + 1e-3 * direction) - brightness(z - 1e-3 * direction)) / 2e-3, rel=0.05
    )


def test_sampled_files_hold_the_same_images_with_the_data_gone(tmp_path, data):
    train(tiny_config(shutil.copy(data, tmp_path / "gone.npz"), steps=1), tmp_path / "run")
    (tmp_path / "gone.npz").unlink()
    common = ["sample", f"--workdir={tmp_path / 'run'}", "--num=7", "--seed=3", f"--classes=2,{CLASS_NAMES[1]}"]
    for out, batch in (("a.npz", 3), ("pngs", 100), ("grid.png", 1)):
        circlegan(*common, f"--out={tmp_path / out}", f"--batch_size={batch}")
    expected, saved = load(tmp_path / "run").sample(7, [2, 1], 3), np.load(tmp_path / "a.npz")
    np.testing.assert_array_equal(saved["images"], expected)
    assert (saved["labels"].tolist(), saved["class_names"].tolist()) == ([2, 1, 2, 1, 2, 1, 2], CLASS_NAMES)
    pngs = sorted((tmp_path / "pngs").glob("*/*.png"), key=lambda path: path.name)
    np.testing.assert_array_equal([Image.open(path) for path in pngs], expected)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "grid.png"))[2:66:8, -66:-2:8], expected[6])
    with pytest.raises(UserError, match="not empty"):
        circlegan(*common, f"--out={tmp_path / 'pngs'}")
    with pytest.raises(UserError, match=r"(?s)no class 'cat'.*dark, grey"):
        circlegan(*common, "--classes=cat")


def test_an_export_gives_the_same_images_even_without_this_package(finished_run, model, tmp_path):
    circlegan("export", f"--workdir={finished_run}", f"--out={tmp_path}")
    np.testing.assert_array_equal(load(tmp_path).sample(6), model.sample(6))
    np.save(tmp_path / "z.npy", model.latents(5))
    program = """
import sys, jax, numpy as np
sys.modules["circlegan_jax"] = sys.modules["flax"] = None
generator, z = jax.export.deserialize(bytearray(open("generator.jaxexport", "rb").read())), np.load("z.npy")
np.save("out.npy", np.concatenate([generator.call(part, np.ones(len(part), np.int32)) for part in (z[:1], z[1:])]))
"""
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    )
    np.testing.assert_allclose((np.load(tmp_path / "out.npy") + 1) * 127.5, model.sample(5, 1), atol=0.51)


@pytest.mark.parametrize("name", ["biggan", "sagan_deconv", "amgan"])
@pytest.mark.slow
def test_other_generators_export_and_interpolate(name, tmp_path):
    write_export(model := untrained(name), tmp_path)
    program, z = jax.export.deserialize(bytearray((tmp_path / "generator.jaxexport").read_bytes())), model.latents(2)
    ends = load(tmp_path).interpolate(z, frames=2)
    np.testing.assert_allclose((program.call(z, model.labels(2)) + 1) * 127.5, ends, atol=1)


@pytest.mark.slow
def test_attention_maps_are_the_layers_own_weights():
    model = untrained("sagan")
    z, labels = model.latents(2), model.labels(2)
    _, maps = attention_maps(model, z, labels, [(0.0, 0.0), (1.0, 0.3)])
    ((query, key),) = model.module.apply(model.variables, z, labels, mutable="attention")[1]["attention"]["attention8"][
        "query_and_key"
    ]
    weights = np.exp(key[1] @ query[1, 2, 7])
    np.testing.assert_allclose(maps[1, 1], weights / weights.sum(), atol=1e-5)


def test_nearest_images_match_a_full_search():
    dataset = open_dataset("builtin:fashion_mnist", split="test")
    everyone = dataset.read(np.arange(len(dataset)))[0].astype(float)
    queries = np.stack([dataset[1500][0][:, ::-1], dataset[3][0] // 2])
    rows, differences = nearest_images(queries, dataset, 3, mirrored=False)
    np.testing.assert_array_equal(rows, np.square(queries[:, None] - everyone).sum((2, 3, 4)).argsort(1)[:, :3])
    rows, differences = nearest_images(queries, dataset, 1, mirrored=True)
    assert (rows[0, 0], differences[0, 0]) == (1500, 0)


def test_a_label_out_of_range_draws_no_class(model):
    z = model.latents(2)
    with pytest.raises(UserError, match="999"):
        model.generator(z, [0, 999])
    assert np.isnan(jax.jit(model.generator)(z, np.array([0, 3]))).all((1, 2, 3)).tolist() == [False, True]
