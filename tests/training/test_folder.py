"""The `folder` config: its time budget, its frozen features, and runs that began before them."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, circlegan, saved_leaves, stop_at, untrained

from circlegan_jax import Stopped, UserError, dry_run, export, load, load_config, train
from circlegan_jax.config import load_settings
from circlegan_jax.config.settings import Settings
from circlegan_jax.networks import codes
from circlegan_jax.runs.resuming import in_recipe_of
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.training import budget, calibration, overview, pacing
from circlegan_jax.training.budget import Budget
from circlegan_jax.training.finetuning import inherit_networks
from circlegan_jax.training.run import Run

SMALL = {"data.image_size": 8, "batch_size": 4, "scale": 0.2, "generator.latent_size": 8}


def small(source, recipe="folder:pixels", **overrides):
    fields = {name.replace("__", "."): value for name, value in overrides.items()}
    return load_config(recipe, {**SMALL, "data.source": str(source), **fields})


@pytest.mark.parametrize(
    ("name", "fields", "stored", "seconds"),
    [
        ("folder", [], None, 600),
        ("folder", ["minutes=2.5"], None, 150),
        ("folder", ["steps=100000"], None, None),
        ("cifar10", [], None, None),
        ("cifar10", ["minutes=3"], None, 180),
        ("folder", [], {"minutes": 5, "steps": 100}, None),
        ("folder", ["minutes=5"], {"minutes": 5, "steps": 100}, None),
        ("folder", ["minutes=20"], {"minutes": 5, "steps": 100}, 60 * 17),
    ],
)
def test_when_time_decides_and_how_much_is_left(name, fields, stored, seconds):
    found = Budget.of(load_settings(name, fields), stored, 60, 0)
    assert (found and found.seconds) == seconds


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["minutes=5", "steps=9"], "only one"), (["minutes=1"], "has had about 3"), (["minutes=-1"], "number of minutes")],
)
def test_a_budget_that_cannot_be_meant_is_refused(fields, message):
    with pytest.raises(UserError, match=message):
        Budget.of(load_settings("folder", fields), {"minutes": 5, "steps": 100}, 60, 0)


@pytest.mark.parametrize("slow_until", [0, 45])
def test_the_steps_fill_the_time_that_is_left_despite_a_slow_spell(monkeypatch, slow_until):
    clock = [40.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])

    def dispatch():
        clock[0] += 0.8 if clock[0] < slow_until else 0.5

    steps = Budget(5, 300, 0).steps_left(dispatch, 10, reserve=6)
    assert clock[0] + 0.054 * steps + 6 == pytest.approx(300, abs=3) and clock[0] < 49


@pytest.mark.parametrize("step_seconds", [0.04, 0.06, 0.09, 0.2])
def test_a_wrong_first_guess_is_mended_before_the_rates_fall(monkeypatch, step_seconds):
    clock, step, settings = [30.0], 0, load_settings("folder", ["steps=4400"])
    monkeypatch.setattr(pacing.time, "monotonic", lambda: clock[0])
    pace, revisions = pacing.Pace(300, reserve=8, size=10), []
    while step < settings.steps:
        step += 10
        clock[0] += 10 * step_seconds + 8 * (step == 500)  # The first grid compiles.
        if steps := pace.revised(settings, step):
            assert step < min(steps, settings.steps) / 2 and steps % 10 == 0
            settings = dataclasses.replace(settings, steps=steps)
            revisions.append(step)
    assert len(revisions) == 1 and clock[0] == pytest.approx(300, abs=10)


@pytest.mark.parametrize("name", ["cifar10", "cifar10_features"])
def test_a_length_that_acts_from_the_first_step_is_never_revised(name):
    pace, settings = pacing.Pace(0, 0, 1), load_settings(name, ["steps=2000"])
    assert not any(pace.revised(settings, step) for step in range(1, 2001))


def test_a_fast_device_draws_and_saves_less_often_unless_told():
    five, folder = Budget(5, 300, 0), load_settings("folder")
    assert five.spaced(folder, 4000) == {"sample_every": 500, "checkpoint_every": 1000}
    assert five.spaced(folder, 70_000) == {"sample_every": 5000, "checkpoint_every": 10_000}
    assert five.spaced(load_settings("folder", ["checkpoint_every=1000"]), 70_000) == {"sample_every": 5000}
    assert five.spaced(load_settings("folder", ["sample_every=20"]), 4000) == {"checkpoint_every": 1000}


@pytest.mark.slow
def test_a_run_whose_length_was_revised_resumes_and_repeats_exactly(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "steps_left", lambda *_: 20)
    monkeypatch.setattr(pacing, "in_round_numbers", lambda _: 24)
    whole = train(small(data, minutes=3, log_every=1), tmp_path / "a")
    assert whole.step == load_config(tmp_path / "a" / "config.json").steps == 24
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        stop_at(patch, 15)
        train(small(data, minutes=3, log_every=1), tmp_path / "b")
    train(small(data), tmp_path / "b")
    train(small(data, steps=24), tmp_path / "c")
    for name in "bc":
        np.testing.assert_equal(saved_leaves(tmp_path / name), saved_leaves(tmp_path / "a"))


def test_networks_grow_with_the_work_and_not_past_the_data():
    scales = [budget.size_for(60 * minutes * 300e9, 64**2, 50_000, True)[0] for minutes in (1, 5, 20, 60)]
    assert scales == [0.75, 1, 1.5, 2] and budget.size_for(1e18, 64**2, 200, False) == (1, 32)
    assert "Time: 7 minutes" in dry_run(load_config("folder:pixels", {"minutes": 7, "data.image_size": 8}))


@pytest.mark.slow
def test_a_timed_run_resumes_repeats_and_goes_on(data, tmp_path, monkeypatch, capsys):
    timed = Budget.steps_left
    monkeypatch.setattr(
        Budget,
        "steps_left",
        lambda self, *args, **more: timed(dataclasses.replace(self, seconds=1), *args, **more) * 0 + 5,
    )
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        stop_at(patch, 2)
        train(small(data, minutes=3), tmp_path / "a")
    assert "The budget is 3 minutes" in capsys.readouterr().out
    assert train(small(data, minutes=3), tmp_path / "a").step == train(small(data), tmp_path / "a").step == 5
    train(load_config(tmp_path / "a" / "config.json"), tmp_path / "b")
    np.testing.assert_equal(saved_leaves(tmp_path / "a"), saved_leaves(tmp_path / "b"))
    longer = train(small(data, minutes=8), tmp_path / "a")
    assert (longer.step, longer.config["minutes"]) == (10, 8)
    unsized = {"data.image_size": 8, "generator.latent_size": 8, "data.source": str(data)}
    assert train(load_config("folder", unsized | {"steps": 11}), tmp_path / "a").config["scale"] == 0.2
    branch = load_config("folder", unsized | {"steps": 12, "branch_from": str(tmp_path / "a")})
    assert train(branch, tmp_path / "c").step == 12


def test_a_regulariser_that_the_user_removed_stays_out_of_the_recipe_that_a_run_follows():
    config = load_config("folder")
    config.regularisers = {"ada": {}}
    followed = in_recipe_of(Settings.from_dict(config.to_dict()), load_settings("folder:light").to_dict()).to_dict()
    assert (followed["generator"]["architecture"], list(followed["regularisers"])) == ("light", ["ada"])


def test_a_dry_run_that_checks_the_data_describes_the_run_that_would_start(data, tmp_path):
    config = load_config("folder", {"data.source": str(data), "data.image_size": 8, "minutes": 6000})
    run = Run.open(Settings.from_dict(config.to_dict()), Workdir.at(tmp_path / "run"))
    assert overview.summary(run.gan, run.mesh) in dry_run(config, check_data=True, workdir=tmp_path / "run")


def test_folder_fine_tunes_a_model_with_codes_and_no_frozen_features():
    source = load_settings("quickstart").fitted(10).to_dict()
    tuned = inherit_networks(in_recipe_of(load_settings("folder"), source), source).fitted(3)
    tuned.check_sound()
    assert tuned.generator.network.code_size and tuned.to_dict()["regularisers"] == source["regularisers"]


def test_a_lone_photo_takes_no_part_in_what_is_stored():
    assert sorted(calibration._rows(np.repeat([0, 1, 2], [10, 1, 10]), 3, 0)) == [*range(10), *range(11, 21)]
    assert len(calibration._rows(np.arange(9), 9, 0)) == 9
    assert not np.concatenate([x.ravel() for x in codes.principal_axes(np.ones((20, 5)), 3).values()]).any()


def test_truncation_loses_no_mode():
    z = untrained("folder", scale=0.2, **{"data.image_size": 8}).latents(200, truncation=0.5)
    assert np.abs(z[:, 1:]).max() <= 0.5 and z[:, 0].std() > 0.8


@pytest.mark.slow
def test_frozen_features_from_rgba_to_a_fine_tuned_export(resnet, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 12, 4), np.uint8)
    np.savez(tmp_path / "a.npz", images=images)
    np.savez(tmp_path / "b.npz", images=images // 2, labels=np.arange(20) % 2)
    own = {"data__image_size": "12x8", "data__channels": 4, "discriminator__pretrained": resnet, "steps": 2}
    model = train(small(tmp_path / "a.npz", "folder", discriminator__widths=(8, 8), **own), tmp_path / "a")
    np.testing.assert_allclose(model.realness(images[:2]), model.realness(images)[:2], atol=1e-5)
    assert not [name for name in saved_leaves(tmp_path / "a") if "derived" in name]
    model = train(load_config("folder", {"steps": 3}), tmp_path / "a")
    assert (model.step, model.config["generator"]["architecture"]) == (3, "fastgan")
    export(tmp_path / "a", tmp_path / "export", discriminator=True)
    assert str(resnet.parent) not in (tmp_path / "export" / "model.json").read_text()

    fields = {"data.source": str(tmp_path / "b.npz"), "finetune_from": str(tmp_path / "export")}
    tuned = train(load_config("folder", fields | {"steps": 1, "batch_size": 4}), tmp_path / "b")
    before, after = (one.read_discriminator()["frozen"]["observer"] for one in (model, tuned))
    np.testing.assert_equal([after["code"], after["conv1"]], [before["code"], before["conv1"]])
    assert tuned.sample(2).shape == (2, 8, 12, 4) and tuned.variables["frozen"]["prior"]["shares"].shape[0] == 2


def test_without_the_weights_it_says_how_to_get_them(data, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: open(tmp_path / "nothing"))  # noqa: PTH123, SIM115
    with pytest.raises(UserError, match=r"(?s)hf download timm/resnet18.*folder:pixels"):
        train(small(data, "folder", steps=1), tmp_path / "run")


@pytest.mark.slow
def test_a_run_of_the_papers_recipe_resumes_and_fine_tunes_under_plain_folder(tmp_path):
    old = ROOT / "tests" / "fixtures" / "formats" / "version1"
    run, source = shutil.copytree(old / "run", tmp_path / "run"), f"--config.data.source={old / 'prepared'}"
    dropout = json.loads((run / "config.json").read_text())["discriminator"]["dropout"]
    circlegan("--config=folder", f"--workdir={run}", source, f"--config.discriminator.dropout={dropout}")
    np.testing.assert_allclose(load(run, weights="raw").sample(6), np.load(old / "expected.npz")["resumed"], atol=3)
    assert train(load_config("folder", {"steps": 7}), run).step == 7
    circlegan(
        "--config=folder",
        f"--workdir={tmp_path / 'tuned'}",
        source,
        f"--config.finetune_from={run}",
        "--config.steps=1",
    )
    config = load(tmp_path / "tuned").config
    assert (config["discriminator"]["architecture"], config["regularisers"]) == ("resnet", {})
