"""Damage is noticed, our own caches mend themselves, and what is handed on names no private place."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, circlegan, encoded, flip_a_bit, noise, saved_leaves, tiny_config, write_tree

from circlegan_jax import UserError, export, load, open_dataset, prepare, train, write_report
from circlegan_jax.data import dataset as datasets
from circlegan_jax.evaluation.memo import remembered
from circlegan_jax.runs.checkpoints import Checkpoint


@pytest.mark.slow
def test_no_flipped_bit_in_a_checkpoint_changes_what_it_gives(run):
    def everything():
        return saved_leaves(run), Checkpoint.find(run).arrays("standing"), Checkpoint.find(run).meta

    expected, refused = everything(), 0
    paths = [path for path in (run / "checkpoints" / "6").rglob("*") if path.is_file() and path.stat().st_size > 1000]
    for path, at in ((path, at) for path in paths for at in (0.3, 0.8)):
        flip_a_bit(path, at)
        try:
            np.testing.assert_equal(everything(), expected)
        except UserError:
            refused += 1
        flip_a_bit(path, at)
    assert refused >= 4


def test_a_damaged_newest_checkpoint_names_the_way_back(run, data):
    flip_a_bit(run / "checkpoints" / "6" / "meta" / "metadata")
    with pytest.raises(UserError, match="to go on from step 3") as refusal:
        train(tiny_config(data), run)
    subprocess.run(shlex.split(str(refusal.value).splitlines()[-1]), check=True)
    train(tiny_config(data), run)
    assert load(run).step == 6 and (run / "checkpoints" / "6.damaged").is_dir()


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    export(finished_run, folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: record["class_names"].pop(), "classes, but its G has"),
        (lambda record: record.pop("step"), "lacks step"),
        (lambda record: record["config"]["generator"].update(latent_size=5), "edited or damaged|does not describe"),
    ],
)
def test_an_edited_export_is_refused(exported, tmp_path, released, edit, message):
    folder = shutil.copytree(ROOT / "tests/fixtures/formats/version1/export" if released else exported, tmp_path / "a")
    edit(record := json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=message):
        load(folder)


def test_a_flipped_bit_in_an_export_is_refused(exported, tmp_path):
    flip_a_bit(shutil.copytree(exported, tmp_path / "a") / "generator.safetensors", 0.9)
    with pytest.raises(UserError, match="checksum"):
        load(tmp_path / "a")


def test_exports_and_reports_name_no_private_place(exported, run, data):
    for path in [*exported.iterdir(), write_report(run)]:
        with open(path, "rb") as file:  # noqa: PTH123
            content = file.read()
        assert not [place for place in (data.parent, ROOT, sys.prefix) if str(place).encode() in content], path
    with pytest.raises(UserError, match=r"shades\.npz, is\. Give --reference"):
        circlegan("nearest", f"--workdir={exported}", f"--out={run / 'a.png'}")


@pytest.mark.parametrize("name", ["images-00000.bin", "labels.npy", "checksums.npy", "manifest.json"])
def test_damaged_prepared_data_is_refused_and_the_caches_is_made_again(tmp_path, new_cache, name):
    photos, cache = (
        write_tree(tmp_path / "photos", {f"{n % 2}/{n}.png": encoded(noise(n)) for n in range(40)}),
        new_cache(),
    )
    expected = list(open_dataset(photos))
    prepare(photos, tmp_path / "prepared")
    for folder in (tmp_path / "prepared", cache):
        flip_a_bit(next(folder.rglob(name)), 0.9)
    with pytest.raises(UserError, match=name):
        list(open_dataset(tmp_path / "prepared"))
    np.testing.assert_equal(list(open_dataset(photos)), expected)


def test_damage_in_a_large_cached_set_stops_one_run_and_not_the_next(tmp_path, new_cache, monkeypatch):
    monkeypatch.setattr(datasets, "MEMORY_LIMIT", 0)
    photos, cache = write_tree(tmp_path, {f"{n}.png": encoded(noise(n)) for n in range(4)}), new_cache()
    expected = list(open_dataset(photos))
    flip_a_bit(next(cache.rglob("*.bin")))
    with pytest.raises(UserError, match="Run the same command"):
        list(open_dataset(photos))
    np.testing.assert_equal(list(open_dataset(photos)), expected)


def test_cached_features_are_computed_again_only_when_damaged(new_cache):
    cache, calls = new_cache(), []
    for damaged in (False, False, True):
        if damaged:
            flip_a_bit(next(cache.rglob("*.safetensors")), 0.9)
        assert remembered(("a",), lambda: calls.append(1) or {"x": np.arange(999.0)})["x"].sum() == 999 * 499
    assert len(calls) == 2


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, new_cache, monkeypatch):
    cache = new_cache()
    write_tree(cache, {"data/mine/photo.png": bytes(10**6)})
    monkeypatch.setenv("CIRCLEGAN_CACHE_GB", "0.00008")  # room for two
    for name in "abac":
        open_dataset(
            tmp_path / name
            if (tmp_path / name).exists()
            else write_tree(tmp_path / name, {"0.png": encoded(noise(0, 100))})
        )
    assert {json.loads(path.read_text())["origin"] for path in cache.rglob("manifest.json")} == {"a", "c"}
    assert (cache / "data/mine/photo.png").exists()


@pytest.mark.slow
def test_a_cut_compile_cache_mends_itself_and_a_missing_one_stops_nothing(finished_run, tmp_path):
    def sample(cache):
        environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        command = [
            sys.executable,
            ROOT / "main.py",
            "sample",
            f"--workdir={finished_run}",
            f"--out={tmp_path / 'a.png'}",
        ]
        environment |= {"CIRCLEGAN_CACHE": str(cache), "XLA_FLAGS": ""}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr

    sample(tmp_path / "cache")
    entry = next((tmp_path / "cache").rglob("jit__render-*-cache"))
    entry.write_bytes(entry.read_bytes()[:100])
    assert not sample(tmp_path / "cache") and (not entry.exists() or entry.stat().st_size > 100)
    assert not sample(tmp_path / "a.png" / "not a folder")
