"""Runs in this process, on four simulated devices."""

import contextlib
import json
import shutil
import signal
import struct

import jax
import numpy as np
import pytest
from etils import epath
from filelock import FileLock
from helpers import (
    CLASS_NAMES,
    circlegan,
    flat,
    make_gan,
    metrics,
    saved_leaves,
    tiny_config,
    tiny_flags,
    untimed_metrics,
    write_npz,
)
from tensorboardX.proto.event_pb2 import Event

from circlegan_jax import UserError, files, load, train
from circlegan_jax.checkpoints import kept_steps
from circlegan_jax.layers.backend import Backend
from circlegan_jax.training import feeding, logs, recorder, saving, signals
from circlegan_jax.training.saving import steps_to_keep
from circlegan_jax.training.step import TrainStep
from circlegan_jax.training.tally import Tally


def stop_at(monkeypatch, dispatch):
    at = signals.StopRequests.at
    monkeypatch.setattr(
        signals.StopRequests,
        "at",
        lambda self, now: (now == dispatch and signal.raise_signal(signal.SIGTERM)) or at(self, now),
    )


def test_the_workdir(finished_run):
    rows = metrics(finished_run)
    assert [row["step"] for row in rows] == [2, 4, 6] and kept_steps(epath.Path(finished_run)) == [3, 6]
    assert {"loss_d", "loss_g", "seconds_per_step", "score_real", "radius_fake"} <= set(rows[0])
    assert [row["rate_g"] for row in rows] == pytest.approx([1e-3 * (1 - step / 6) for step in (0.5, 2.5, 4.5)])
    assert json.loads((finished_run / "config.json").read_text())["data"]["num_classes"] == 3
    assert sorted(path.name for path in (finished_run / "samples").iterdir()) == ["0000003.png", "0000006.png"]

    content, logged = next(finished_run.glob("events.*")).read_bytes(), set()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        logged |= {(value.tag, event.step) for value in event.summary.value}
    assert {("loss_d", 2), ("radius_real", 6), ("rate_d", 4), ("samples", 3)} <= logged


@pytest.mark.parametrize("step", [1, 5])
def test_a_stopped_run_resumes_to_the_same_bits(finished_run, data, tmp_path, monkeypatch, capsys, step):
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
        stop_at(patch, step)
        train(tiny_config(data), tmp_path)
    assert stopped.value.code == 143 and "Run the same command to resume" in capsys.readouterr().out
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "loss_d": 0}\n{"step": 8, "lo')  # as a kill after a later row would leave it
    train(tiny_config(data), tmp_path)
    np.testing.assert_equal(saved_leaves(tmp_path), saved_leaves(finished_run))
    assert untimed_metrics(tmp_path) == untimed_metrics(finished_run)


def test_several_steps_a_dispatch_from_resident_data_train_alike_and_resume_exactly(
    finished_run, data, tmp_path, monkeypatch
):
    config = tiny_config(data, steps_per_dispatch=3, sample_every=6, checkpoint_every=6)
    train(config, tmp_path / "sent")
    for row, single in zip(untimed_metrics(tmp_path / "sent"), untimed_metrics(finished_run), strict=True):
        assert row == pytest.approx(single, rel=2e-3, abs=1e-4)

    monkeypatch.setattr(feeding, "resident_limit", lambda: 1e9)
    monkeypatch.setattr(feeding, "_sent", None)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, 1)
        train(config, tmp_path / "resident")
    assert kept_steps(epath.Path(tmp_path / "resident")) == [2]
    train(config, tmp_path / "resident")
    np.testing.assert_equal(saved_leaves(tmp_path / "resident"), saved_leaves(tmp_path / "sent"))


@pytest.mark.parametrize("seed", range(20))
def test_nothing_falls_due_inside_a_dispatch_and_a_stop_moves_none(seed):
    random = np.random.default_rng(seed)
    first, log, sample, save = (int(random.integers(1, 13)) * unit for unit in (1, 2, 4, 6))
    config = tiny_config("", steps=101, log_every=log, sample_every=sample, checkpoint_every=save)
    size = feeding.steps_per_dispatch(make_gan(config, backend=Backend("gpu")), 1)
    spans = list(feeding.spans(first, 101, size))
    assert size > 1 and [step for span in spans for step in span] == list(range(first, 101))
    assert all(step % every for span in spans for step in span[1:] for every in (log, sample, save))
    assert all(list(feeding.spans(span.start, 101, size)) == spans[index:] for index, span in enumerate(spans))


def test_a_workdir_in_which_orbax_would_lose_the_arrays_is_refused(data, tmp_path):
    with pytest.raises(UserError, match="Choose another --workdir"):
        train(tiny_config(data), tmp_path / "lr[1e-4]")
    assert not list(tmp_path.iterdir())


def test_the_average_is_warmed_up(data, tmp_path):
    train(tiny_config(data, steps=2, checkpoint_every=1), tmp_path)
    average, raw = flat(load(tmp_path, 1).variables["params"]), flat(load(tmp_path, 2, "raw").variables["params"])
    np.testing.assert_allclose(flat(load(tmp_path, 2).variables["params"]), (2 * average + 9 * raw) / 11, atol=1e-6)


def test_a_finished_run_says_so_and_more_steps_go_on(run, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    circlegan("--config=moved run/config.json")
    assert "has finished, at step 6" in capsys.readouterr().out
    shutil.copy(data, "moved.npz")
    circlegan(*tiny_flags("moved.npz", steps=8, log_every=1), "--workdir=~/moved run")
    assert "G's learning rate goes from 0 to 0.00025 and reaches 0 at step 8" in capsys.readouterr().out
    assert [row["step"] for row in metrics(run)] == [2, 4, 6, 7, 8]


def test_a_changed_run_is_refused_with_the_difference(run, data, tmp_path):
    circlegan("prepare", f"--source={data}", "--image_size=4", f"--out={tmp_path / 'small'}")
    before = {path: path.read_bytes() for path in run.glob("*.json*")}
    for config, message in [
        (tiny_config(data, generator__widths=(8, 8)), r"generator.widths: was \(8, 4\), now \(8, 8\)"),
        (tiny_config(data, loss__name="hinge"), "loss.name: was 'relativistic', now 'hinge'"),
        (tiny_config(tmp_path / "small"), "detail of 8 px, and now of 4 px"),
        (tiny_config(data, generator__learning_rate=1.0), "--config.branch_from="),
        (tiny_config(write_npz(tmp_path / "a.npz", seed=1)), "images or their labels have changed"),
        (tiny_config(write_npz(tmp_path / "b.npz", class_names=["black", *CLASS_NAMES[1:]])), "were dark; now black"),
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
    assert kept_steps(epath.Path(run)) == [3, 6] and len(metrics(run)) == 3


def test_a_second_run_in_a_workdir_is_refused(run, data):
    with FileLock(run / ".lock"), pytest.raises(UserError, match="Another run is using"):
        train(tiny_config(data, steps=9), run)


def test_a_non_finite_loss_stops_the_run_and_saves_nothing(run, data, tmp_path):
    config = tiny_config(data, branch_from=str(run / "checkpoints" / "3"), discriminator__learning_rate=1e38)
    with pytest.raises(UserError, match=r"at step 4, .*loss_g.* turned non-finite"):
        train(config, tmp_path / "branch")
    assert not kept_steps(epath.Path(tmp_path / "branch"))


def test_a_non_finite_weight_never_displaces_a_checkpoint(run, data, monkeypatch):
    standing = recorder.Recorder._standing

    def poisoned(self, step, state):
        average = state.average | {"dense": state.average["dense"] | {"gain": state.average["dense"]["gain"] * np.nan}}
        return standing(self, step, state.replace(average=average))

    monkeypatch.setattr(recorder.Recorder, "_standing", poisoned)
    with pytest.raises(UserError, match=r"(?s)at step 9, average/dense/gain.*steps 3, 6 are finite"):
        train(tiny_config(data, steps=9, keep_last=1, keep_older=0), run)


def test_a_save_that_fails_in_the_background_is_reported(run, data, monkeypatch):
    def disk_is_full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"(?s)No space left.*step 6 is intact"):
        patch.setattr(saving.ocp.PyTreeCheckpointHandler, "finalize", disk_is_full)
        train(tiny_config(data, steps=12, keep_last=1, keep_older=0), run)
    train(tiny_config(data, steps=12, keep_last=1, keep_older=0), run)
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["12"]


def test_running_out_of_memory_names_the_settings(data, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainStep, "compile", lambda *_: jax.numpy.zeros(1 << 50, "uint8").block_until_ready())
    with pytest.raises(UserError, match=r"(?s)ran out of memory.*remat.*batch_size \(now 8\)"):
        train(tiny_config(data), tmp_path)


def test_nothing_leaves_the_device_between_log_steps(data, tmp_path, monkeypatch):
    fetches, device_get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: fetches.append(tree) or device_get(tree))
    train(tiny_config(data, steps=20, log_every=10, sample_every=20, checkpoint_every=20), tmp_path)
    assert [tally.to_json()["loss_d"][1] for tally in fetches if isinstance(tally, Tally)] == [10, 10]


def test_a_slow_run_saves_by_the_clock(data, tmp_path):
    train(tiny_config(data, checkpoint_every=1000, checkpoint_minutes=1e-9), tmp_path)
    assert kept_steps(epath.Path(tmp_path)) == [2, 4, 6]


@pytest.mark.parametrize("every", [1, 7, 5000])
def test_retention_is_bounded_and_spans_the_run(every):
    kept = set()
    for step in range(every, 200 * every, every):
        kept = steps_to_keep([*kept, step], last=3, older=8)
        assert len(kept) <= 11 and {step, max(step - 2 * every, every)} <= kept
        assert np.diff([0, *sorted(kept)]).max() <= step / 4 + every


def test_a_branch_goes_on_from_an_older_checkpoint(run, data, tmp_path):
    source = str(run / "checkpoints" / "3")
    train(tiny_config(data, branch_from=source, generator__learning_rate=0.0), tmp_path / "frozen")
    before, after = saved_leaves(run, 3), saved_leaves(tmp_path / "frozen")
    moved = {name for name in before if "params" in name and np.any(before[name] != after[name])}
    assert after["step"] == 6 and moved and all(name.startswith("discriminator") for name in moved)
    with pytest.raises(UserError, match=r"generator\.latent_size"):
        train(tiny_config(data, branch_from=source, generator__latent_size=4), tmp_path / "other")


def test_fine_tuning_keeps_what_fits(run, tmp_path, capsys):
    other = write_npz(tmp_path / "other.npz", class_names=["new", "dark"])
    config = tiny_config(
        other, finetune_from=str(run), steps=2, generator__learning_rate=0.0, discriminator__frozen_blocks=1
    )
    config.generator.widths = config.discriminator.widths = ()
    train(config, tmp_path / "tuned")
    assert "Re-initialised: classifier, head/centers, head/pivots." in capsys.readouterr().out
    before, after = saved_leaves(run), saved_leaves(tmp_path / "tuned")
    np.testing.assert_array_equal(after["generator/params/dense/direction"], before["average/dense/direction"])
    table = before["average/block0/norm1/scale"]
    np.testing.assert_allclose(after["generator/params/block0/norm1/scale"], [table.mean(0), table[0]])
    for block, frozen in (("block0", True), ("block1", False)):
        name = f"discriminator/params/trunk/{block}/conv1/direction"
        assert np.array_equal(before[name], after[name]) == frozen
    shutil.rmtree(run)
    train(config, tmp_path / "tuned")
    assert "has finished" in capsys.readouterr().out


def test_fine_tuning_from_an_export_without_classes(run, data, tmp_path, capsys):
    circlegan("export", f"--workdir={run}", f"--out={tmp_path / 'export'}", "--discriminator")
    train(tiny_config(data, finetune_from=str(tmp_path / "export"), conditional=False, steps=1), tmp_path / "tuned")
    assert "Re-initialised: head/centers, head/pivots." in capsys.readouterr().out
    with pytest.raises(UserError, match="unconditional"):
        load(tmp_path / "tuned").sample(1, classes="dark")


def test_logs_reach_a_bucket_without_appending(run, monkeypatch):
    writes = []
    monkeypatch.setattr(files, "in_bucket", lambda path: str(run) in str(path))
    with contextlib.closing(logs.Logs(epath.Path(run), 4)) as log:
        for step in (5, 6):
            log.write_row(step, {"loss_d": 1.0})
            writes.append([row["step"] for row in metrics(run)])
        log.sync()
        assert [row["step"] for row in metrics(run)] == [2, 4, 5, 6] and len(list(run.glob("events.*"))) == 2
    assert writes == [[2, 4, 5]] * 2
