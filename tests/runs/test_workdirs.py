"""Resuming, retention and logs."""

import contextlib
import shutil

import numpy as np
import pytest
from filelock import FileLock
from helpers import (
    CLASS_NAMES,
    circlegan,
    kept_steps,
    metrics,
    tiny_config,
    tiny_flags,
    write_npz,
)

from circlegan_jax import UserError, load_config, train
from circlegan_jax.runs import logs
from circlegan_jax.runs.saving import steps_to_keep
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import config_files, files


def test_a_workdir_in_which_orbax_would_lose_the_arrays_is_refused(data, tmp_path):
    with pytest.raises(UserError, match="Choose another --workdir"):
        train(tiny_config(data), tmp_path / "lr[1e-4]")
    assert not list(tmp_path.iterdir())


def test_a_finished_run_says_so_and_more_steps_go_on(run, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    circlegan("--config=moved run/config.json")
    assert "has finished, at step 6" in capsys.readouterr().out
    shutil.copy(data, "moved.npz")
    circlegan(*tiny_flags("moved.npz", steps=8, log_every=1), "--workdir=~/moved run")
    assert "G's learning rate goes from 0 to 0.00025 and reaches 0 at step 8" in capsys.readouterr().out
    assert [row["step"] for row in metrics(run)] == [2, 3, 4, 6, 7, 8]


def test_a_changed_run_is_refused_with_the_difference(run, data, tmp_path):
    circlegan("prepare", f"--source={data}", "--image_size=4", f"--out={tmp_path / 'small'}")
    before = {path: path.read_bytes() for path in run.glob("*.json*")}
    for config, message in [
        (tiny_config(data, generator__widths=(8, 8)), r"generator.widths: was \(8, 4\), now \(8, 8\)"),
        (tiny_config(data, loss__name="hinge"), "loss.name: was 'relativistic', now 'hinge'"),
        (tiny_config(tmp_path / "small"), "detail of 8 px, and now of 4 px"),
        (tiny_config(data, generator__learning_rate=1.0), "--config.branch_from="),
        (tiny_config(write_npz(tmp_path / "a.npz", seed=1)), "images or their labels have changed"),
        (
            tiny_config(write_npz(tmp_path / "b.npz", class_names=["black", *CLASS_NAMES[1:]])),
            "lost dark; gained black",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            train(config, run)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("damaged", ["meta/metadata", "arrays/**/d/*", "**/*"])
def test_a_damaged_checkpoint_is_an_error_and_is_left_alone(run, data, damaged):
    for path in (run / "checkpoints" / "6").glob(damaged):
        if path.is_file():
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match="checkpoints/6 will not load"):
        train(tiny_config(data, steps=9), run)
    assert kept_steps(run) == [3, 6] and len(metrics(run)) == 4


def test_a_second_run_in_a_workdir_is_refused(run, data):
    with FileLock(run / ".lock"), pytest.raises(UserError, match="Another run is using"):
        train(tiny_config(data, steps=9), run)


@pytest.mark.parametrize("every", [1, 7, 5000])
def test_retention_is_bounded_and_spans_the_run(every):
    kept = set()
    for step in range(every, 200 * every, every):
        kept = steps_to_keep([*kept, step], last=3, older=8)
        assert len(kept) <= 11 and {step, max(step - 2 * every, every)} <= kept
        assert np.diff([0, *sorted(kept)]).max() <= step / 4 + every


def test_logs_reach_a_bucket_without_appending(run, monkeypatch):
    writes = []
    monkeypatch.setattr(files, "in_bucket", lambda path: str(run) in str(path))
    with contextlib.closing(logs.Logs(Workdir.at(run), 4)) as log:
        for step in (5, 6):
            log.write_row(step, {"loss_d": 1.0})
            writes.append([row["step"] for row in metrics(run)])
        log.sync()
        assert [row["step"] for row in metrics(run)] == [2, 3, 4, 5, 6] and len(list(run.glob("events.*"))) == 2
    assert writes == [[2, 3, 4, 5]] * 2


def test_a_change_to_a_shipped_config_does_not_strand_its_runs(run, data, tmp_path, monkeypatch, capsys):
    shipped = shutil.copytree(config_files.SHIPPED, tmp_path / "configs")
    text = (shipped / "quickstart.py").read_text()
    (shipped / "quickstart.py").write_text(text.replace("learning_rate=1e-3", "learning_rate=5e-3"))
    monkeypatch.setattr(config_files, "SHIPPED", shipped)
    circlegan("--config=quickstart:circlegan", "--config.steps=8", f"--workdir={run}")
    assert "generator.learning_rate=0.001" in capsys.readouterr().out
    assert metrics(run)[-1]["step"] == 8 and metrics(run)[-1]["rate_g"] == pytest.approx(1e-3 * (1 - 6.5 / 8))

    for flags, message in [
        (["--config=quickstart:circlegan", "--config.generator.learning_rate=5e-3"], "was 0.001, now 0.005"),
        (["--config=quickstart:sagan", f"--config.data.source={data}"], "loss.name: was"),
    ]:
        with pytest.raises(UserError, match=message):
            circlegan(*flags, "--config.steps=9", f"--workdir={run}")


def test_a_field_that_a_program_sets_outranks_the_stored_one(run):
    config = load_config("quickstart:circlegan")
    config.seed = 1
    with pytest.raises(UserError, match=r"seed: was 0, now 1\nUndo"):
        train(config, run)
