"""What each release wrote."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, encoded, noise, tiny_config, write_tree

from circlegan_jax import UserError, load, load_config, open_dataset, train
from circlegan_jax.config.settings import Settings
from circlegan_jax.evaluation.reference import Reference
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.migrations import FORMAT_VERSION, migrated

FORMATS = ROOT / "tests" / "fixtures" / "formats"


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("*")), ids=lambda path: path.name)
@pytest.mark.slow
def test_every_released_format_still_opens(folder, tmp_path):
    expected = np.load(folder / "expected.npz")
    for saved in ("run", "export"):
        np.testing.assert_allclose(load(folder / saved).sample(6), expected["samples"], atol=1)
    np.testing.assert_array_equal([image for image, _ in open_dataset(folder / "prepared")], expected["prepared"])
    run = shutil.copytree(folder / "run", tmp_path / "run")
    train(load_config(run / "config.json", {"data.source": str(folder / "prepared")}), run)
    np.testing.assert_allclose(load(run, weights="raw").sample(6), expected["resumed"], atol=3)


def test_every_version_has_its_files():
    assert {path.name for path in FORMATS.iterdir()} == {f"version{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("architecture", ["resnet", "amgan"])
def test_a_migrated_config_has_the_fields_of_a_new_one(architecture):
    meta = json.loads((FORMATS / "version1/run/checkpoints/3/meta/metadata").read_text())
    meta["config"]["discriminator"]["architecture"] = architecture
    config = migrated(meta, "")["config"] | {"steps_per_dispatch": 0}
    config["head"] |= {"hold": []}  # These two came later, and their defaults do what every earlier run did.
    assert config == json.loads(json.dumps(Settings.from_dict(config).to_dict()))
    with pytest.raises(UserError, match="Upgrade circlegan-jax"):
        migrated(meta | {"format_version": FORMAT_VERSION + 1}, "")


def test_a_run_keeps_the_rules_that_read_its_data(tmp_path):
    assert Checkpoint.find(FORMATS / "version1" / "run").meta["config"]["data"]["rules"] == 1
    source = write_tree(tmp_path / "set", {f"{name}/0.png": encoded(noise(name)) for name in (1, 2, 10)})
    train(tiny_config(source, steps=3, data__rules=1), tmp_path / "run")
    train(tiny_config(source), tmp_path / "run")
    model = load(tmp_path / "run")
    assert (model.step, model.class_names) == (6, ["1", "10", "2"])
    assert Reference.of(model, None, None, None).dataset.class_names == model.class_names
