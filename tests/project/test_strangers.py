"""A model, a run or a data set may come from anyone. No text in it may choose code to run, or a file to write."""

import json
import pathlib
import sys

import pytest
from helpers import TINY, circlegan, tiny_config, write_npz
from tfds_sets import write_set

from circlegan_jax import UserError, export, load, open_dataset, train, write_report
from circlegan_jax.support.hashing import checksum_of_json


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """A module that leaves a file behind when it is run or imported. The test fails if it was."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "folder:").mkdir()
    (path := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w').close()\n")
    yield path
    assert not (tmp_path / "sprung").exists() and "trap" not in sys.modules


def edited_export(run, change):
    export(run, "export")
    record = json.loads((path := pathlib.Path("export/model.json")).read_text())
    change(record["config"])
    del record["checksums"]["model.json"]
    path.write_text(json.dumps(record))
    return "export"


def edit_run(run, change):
    for path in run.glob("checkpoints/*/meta/metadata"):
        meta = json.loads(path.read_text())
        del meta["checksum"]
        change(meta["config"])
        path.write_text(json.dumps(meta | {"checksum": checksum_of_json(meta)}))
    (run / "config.json").write_text(json.dumps(meta["config"]))


@pytest.mark.parametrize("name", ["folder:/../trap.py", "trap.py"])
def test_a_stored_config_name_is_never_run_as_a_file(name, trap, run, data, capsys):
    source = edited_export(run, lambda config: config["origin"].update(config=name))
    circlegan("--config=folder", f"--config.finetune_from={source}", "--dry_run")
    edit_run(run, lambda config: config["origin"].update(config=name))
    circlegan(f"--config={run / 'config.json'}")
    train(tiny_config(data), run)
    assert capsys.readouterr().out.count("has finished") == 2


@pytest.mark.parametrize("source", ["trap", "./trap.py"])
def test_stored_code_is_neither_run_nor_trusted_later(source, trap, run):
    edit_run(run, lambda config: config["origin"].update(code=[source]))
    circlegan(f"--config={run / 'config.json'}")
    edit_run(run, lambda config: config["generator"].update(architecture="theirs"))
    with pytest.raises(UserError, match="--code=FILE"):
        load(run).sample(1)


@pytest.mark.parametrize("file", ["features.json", "dataset_info.json"])
def test_a_tfds_set_cannot_name_a_module_to_import(file, trap, tmp_path):
    folder = write_set(tmp_path / "sets")
    path = next(pathlib.Path(folder).rglob(file))
    foreign = {"pythonClassName": "trap.Feature", "featuresDict": {}}
    path.write_text(json.dumps(foreign if file == "features.json" else {"features": foreign}))
    with pytest.raises(UserError, match="outside TFDS"):
        open_dataset("tfds:swatches", data_dir=folder)


def test_class_names_are_neither_templates_nor_paths(tmp_path):
    names = ["{{ 7 * 191 }}", "../../above", "/rooted"]
    run = tmp_path / "a" / "b" / "run"
    train(tiny_config(write_npz(tmp_path / "data.npz", class_names=names), steps=TINY["log_every"]), run)
    export(run, run.parent / "export")
    circlegan("sample", f"--workdir={run}", "--num=3", f"--out={run.parent / 'drawn'}")
    assert {path.parent.parent for path in tmp_path.rglob("*.png") if "drawn" in path.parts} == {run.parent / "drawn"}
    assert len(list((run.parent / "drawn").iterdir())) >= 3 and not list(tmp_path.glob("a/above"))
    page, card = pathlib.Path(write_report(run)).read_text(), (run.parent / "export/README.md").read_text()
    assert "<td>{{ 7 * 191 }}</td>" in page and "7 &#42; 191" in card
