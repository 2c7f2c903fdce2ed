"""Runs in this process, on four simulated devices."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import (
    ROOT,
    circlegan,
    flat,
    kept_steps,
    make_gan,
    metrics,
    random_like,
    saved_leaves,
    stop_at,
    tiny_config,
    untimed_metrics,
    write_npz,
)
from tensorboardX.proto.event_pb2 import Event

from circlegan_jax import Stopped, UserError, load, load_config, train
from circlegan_jax.config import load_settings
from circlegan_jax.layers.backend import Backend
from circlegan_jax.runs import saving
from circlegan_jax.support import mesh as meshes
from circlegan_jax.training import feeding, recorder, starting
from circlegan_jax.training.finetuning import inherit_networks, transfer
from circlegan_jax.training.state import abstract_state
from circlegan_jax.training.step import TrainStep


def test_the_workdir(finished_run):
    rows = metrics(finished_run)
    assert [row["step"] for row in rows] == [2, 3, 4, 6] and kept_steps(finished_run) == [3, 6]
    assert {"loss_d", "loss_g", "seconds_per_step", "score_real", "radius_fake"} <= set(rows[0])
    assert [row["rate_g"] for row in rows] == pytest.approx([1e-3 * (1 - step / 6) for step in (0.5, 2, 3, 4.5)])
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
    with monkeypatch.context() as patch, pytest.raises(Stopped) as stopped:
        stop_at(patch, step)
        train(tiny_config(data), tmp_path)
    assert (stopped.value.step, stopped.value.signal) == (
        step,
        signal.SIGTERM,
    ) and "Run the same command to resume" in capsys.readouterr().out
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "loss_d": 0}\n{"step": 8, "lo')  # as a kill after a later row would leave it
    train(tiny_config(data), tmp_path)
    np.testing.assert_equal(saved_leaves(tmp_path), saved_leaves(finished_run))
    assert untimed_metrics(tmp_path) == untimed_metrics(finished_run)


@pytest.mark.slow
def test_several_steps_a_dispatch_from_resident_data_train_alike_and_resume_exactly(
    finished_run, data, tmp_path, monkeypatch
):
    config = tiny_config(data, steps_per_dispatch=3, sample_every=6, checkpoint_every=6)
    train(config, tmp_path / "sent")
    for index in (0, -1):  # Between them, the other run also has a row for its save at step 3.
        row, single = (untimed_metrics(run)[index] for run in (tmp_path / "sent", finished_run))
        assert row == pytest.approx(single, rel=2e-3, abs=1e-4)

    monkeypatch.setattr(feeding, "resident_limit", lambda: 1e9)
    monkeypatch.setattr(feeding, "_sent", None)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        stop_at(patch, 1)
        train(config, tmp_path / "resident")
    assert kept_steps(tmp_path / "resident") == [2]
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


def test_the_average_is_warmed_up(data, tmp_path):
    train(tiny_config(data, steps=2, checkpoint_every=1), tmp_path)
    average, raw = flat(load(tmp_path, 1).variables["params"]), flat(load(tmp_path, 2, "raw").variables["params"])
    np.testing.assert_allclose(flat(load(tmp_path, 2).variables["params"]), (2 * average + 9 * raw) / 11, atol=1e-6)


def test_a_non_finite_loss_stops_the_run_and_saves_nothing(run, data, tmp_path):
    config = tiny_config(data, branch_from=str(run / "checkpoints" / "3"), discriminator__learning_rate=1e38)
    with pytest.raises(UserError, match=r"at step 4, .*loss_g.* turned non-finite"):
        train(config, tmp_path / "branch")
    assert not kept_steps(tmp_path / "branch")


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
    done, touched = [], set()

    class Watched:
        """An output of the step, which can be waited for and passed back. A read is noted; all else fails."""

        def __init__(self, array):
            self.array, self.block_until_ready = array, array.block_until_ready

        def __array__(self, *_, **__):
            return touched.add(len(done)) or np.asarray(self.array)

    def unwrapped(tree):
        return jax.tree.map(lambda x: x.array if isinstance(x, Watched) else x, tree)

    class WatchedStep(TrainStep):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.unpack = lambda state, unpack=self.unpack: touched.add(len(done)) or unpack(unwrapped(state))

        def compile(self, iterations):
            compiled = super().compile(iterations)
            return lambda *arguments: done.append(1) or jax.tree.map(Watched, compiled(*unwrapped(arguments)))

    monkeypatch.setattr(starting, "TrainStep", WatchedStep)
    train(tiny_config(data, steps=20, log_every=10, sample_every=20, checkpoint_every=20), tmp_path)
    assert touched == {10, 20}


@pytest.mark.slow
def test_the_library_leaves_the_process_as_it_found_it(data, tmp_path):
    program = f"""
import ctypes, os, signal, jax, circlegan_jax, helpers
ctypes.CDLL = None  # the way to the allocator
def process():
    return dict(jax.config.values), dict(os.environ), [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]
before = process()
circlegan_jax.train(helpers.tiny_config({str(data)!r}, steps=1), "run")
circlegan_jax.load("run").sample(1)
assert process() == before and os.listdir("cache/xla")
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "CIRCLEGAN_CACHE": "cache"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


def test_a_slow_run_saves_by_the_clock(data, tmp_path):
    train(tiny_config(data, checkpoint_every=1000, checkpoint_minutes=1e-9), tmp_path)
    assert kept_steps(tmp_path) == [2, 4, 6]


def test_a_branch_goes_on_from_an_older_checkpoint(run, data, tmp_path):
    source = str(run / "checkpoints" / "3")
    train(tiny_config(data, branch_from=source, generator__learning_rate=0.0), tmp_path / "frozen")
    before, after = saved_leaves(run, 3), saved_leaves(tmp_path / "frozen")
    moved = {name for name in before if "params" in name and np.any(before[name] != after[name])}
    assert after["step"] == 6 and moved and all(name.startswith("discriminator") for name in moved)
    with pytest.raises(UserError, match=r"generator\.latent_size"):
        train(tiny_config(data, branch_from=source, generator__latent_size=4), tmp_path / "other")


@pytest.mark.slow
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


def test_fine_tuning_r3gan_keeps_its_class_embedding_by_name():
    config = load_config("folder:r3gan", {"data.image_size": 8, "scale": 0.25})
    theirs = random_like(jax.eval_shape(make_gan(config, 3).init, jax.random.key(0))[0])
    fresh = abstract_state(make_gan(config, 2), mesh := meshes.make_mesh())
    fresh = meshes.place(random_like(fresh, seed=1), meshes.replicated(mesh))
    state, table = transfer(fresh, theirs, {}, ["a", "b", "c"], ["new", "b"]), theirs["params"]["embedding"]
    np.testing.assert_allclose(state.generator.params["embedding"], [table.mean(0), table[1]])


def test_fine_tuning_takes_the_sources_image_size_unless_told():
    source = tiny_config("", data__channels=1).to_dict()
    for told, expected in (([], (8, 1)), (["data.image_size=64"], (64, 1))):
        data = inherit_networks(load_settings("folder", told), source).data
        assert (data.image_size, data.channels) == expected


@pytest.mark.slow
def test_fine_tuning_from_an_export_without_classes(run, data, tmp_path, capsys):
    circlegan("export", f"--workdir={run}", f"--out={tmp_path / 'export'}", "--discriminator")
    train(tiny_config(data, finetune_from=str(tmp_path / "export"), conditional=False, steps=1), tmp_path / "tuned")
    assert "Re-initialised: head/centers, head/pivots." in capsys.readouterr().out
    with pytest.raises(UserError, match="unconditional"):
        load(tmp_path / "tuned").sample(1, classes="dark")
