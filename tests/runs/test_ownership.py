"""We delete or replace only what we wrote, and a resume keeps what the run was told."""

import contextlib
import random
import signal

import pytest
from helpers import circlegan, encoded, kept_steps, metrics, noise, stop_at, tiny_config, tiny_flags, write_tree

from circlegan_jax import Stopped, UserError, load, train
from circlegan_jax.config import default_config
from circlegan_jax.runs import logs, saving
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.training import recorder

SCORED = {"evaluation.every": 3, "evaluation.extractor": "classifier", "evaluation.classifier_steps": 4}
SCORED |= {"evaluation.metrics": "fid", "evaluation.num_samples": 30}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name", ["samples/0000009.png", "data.json", "metrics.jsonl", "config.json", "checkpoints/5/x"]
)
def test_a_folder_that_is_not_a_run_is_not_taken_over(data, tmp_path, name):
    before = contents(write_tree(tmp_path, {name: b'{"discriminator": "mine"}'}))
    with pytest.raises(UserError, match="is not a run"):
        train(tiny_config(data), tmp_path)
    assert contents(tmp_path) == before


def test_a_new_run_sets_an_old_ones_logs_aside(run, data):
    old = metrics(run)
    write_tree(run, {"scores/0000006-abcdefgh.json": b"{}", "samples/7.png": b"mine"})
    (run / "checkpoints").rename(run / "moved")
    train(tiny_config(data, steps=2), run)
    assert metrics(run / "earlier" / "1") == old and (run / "earlier/1/samples/0000006.png").exists()
    assert [row["step"] for row in metrics(run)] == [2] and not Workdir.at(run).scores()
    assert (run / "samples" / "7.png").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.gif", "a.npz"])
def test_an_out_replaces_only_our_own_output(finished_run, tmp_path, name):
    out = tmp_path / name
    command = ["interpolate" if name == "a.gif" else "sample", f"--workdir={finished_run}", "--num=2", f"--out={out}"]
    out.write_bytes(theirs := encoded(noise(0)))
    with pytest.raises(UserError, match="--overwrite"):
        circlegan(*command)
    assert out.read_bytes() == theirs
    circlegan(*command, "--overwrite")
    ours = out.read_bytes()
    circlegan(*command, "--seed=1")
    assert len({theirs, ours, out.read_bytes()}) == 3


def test_neither_the_data_nor_an_export_is_replaced(finished_run, data, tmp_path):
    with pytest.raises(UserError, match="which is the data"):
        circlegan("sample", f"--workdir={finished_run}", f"--out={data}", "--overwrite")
    circlegan("export", f"--workdir={finished_run}", f"--out={tmp_path}")
    with pytest.raises(UserError, match="--overwrite"):
        circlegan("evaluate", f"--workdir={finished_run}", f"--out={tmp_path / 'model.json'}")


@pytest.mark.parametrize("command", ["sample", "export"])
def test_a_folder_appears_whole_or_not_at_all(finished_run, tmp_path, monkeypatch, command):
    def disk_is_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("PIL.Image.Image.save", disk_is_full)
    monkeypatch.setattr("circlegan_jax.support.files.write_json", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        circlegan(command, f"--workdir={finished_run}", f"--out={tmp_path / 'out'}")
    assert not list(tmp_path.iterdir())


def test_retention_does_not_shrink_under_a_config_of_ones_own(data, tmp_path):
    def own(**fields):
        config = tiny_config(data, checkpoint_every=1, **fields)
        config.origin = default_config().origin
        return config

    train(own(keep_last=100, keep_older=0), tmp_path)
    train(own(steps=7, keep_older=0), tmp_path)
    assert kept_steps(tmp_path) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("field", ["finetune_from", "branch_from"])
def test_a_start_that_cannot_take_effect_is_refused(run, finished_run, data, field):
    with pytest.raises(UserError, match=f"{field} cannot take effect"):
        train(tiny_config(data, steps=9, **{field: str(finished_run)}), run)


@pytest.mark.slow
def test_a_cut_scoring_is_redone_and_another_protocol_displaces_no_best(data, tmp_path, monkeypatch):
    fields = SCORED | {"steps": 3, "keep_last": 1, "keep_older": 0}
    wait = saving.CheckpointWriter.wait
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        once = [signal.SIGTERM]  # during the save that comes before the scoring
        patch.setattr(
            saving.CheckpointWriter, "wait", lambda self: (once and signal.raise_signal(once.pop())) or wait(self)
        )
        train(tiny_config(data, **fields), tmp_path)
    assert kept_steps(tmp_path) == [3] and not Workdir.at(tmp_path).scores()
    train(tiny_config(data, **fields), tmp_path)
    train(tiny_config(data, **fields | {"steps": 9, "evaluation.num_samples": 31}), tmp_path)
    assert load(tmp_path, "best").step == 3 and len(Workdir.at(tmp_path).bests()) == 2

    for steps in (4, 5):
        circlegan(
            "evaluate",
            f"--workdir={tmp_path}",
            "--step=3",
            f"--classifier_steps={steps}",
            "--num=30",
            f"--out={tmp_path / 's.json'}",
        )
    assert [record["protocol"]["step"] for record in Workdir.at(tmp_path).scores()] == [9, 6, 3, 3]


def test_a_closed_terminal_saves_and_is_acknowledged(data, tmp_path, monkeypatch, capfd):
    stop_at(monkeypatch, 2, signal.SIGHUP)
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be under nohup.
    try:
        with pytest.raises(Stopped):
            train(tiny_config(data), tmp_path)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert kept_steps(tmp_path) == [2] and "Stopping, once" in capfd.readouterr().err


def test_of_two_jobs_in_a_bucket_the_older_stops(bucket):
    workdir = Workdir.at("gs://b/run")
    older, newer = workdir.take_lease(), workdir.take_lease()
    assert workdir.holds_lease(newer) and not workdir.holds_lease(older)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_no_sequence_of_commands_loses_a_foreign_file_or_a_kept_checkpoint(data, tmp_path, monkeypatch):
    chance, run, foreign, kept = random.Random(0), tmp_path / "run", {}, set()
    circlegan(*tiny_flags(data, steps=2, checkpoint_every=1, keep_last=100), f"--workdir={run}")
    places = ["notes.txt", "grid.png", "samples/12.png", "samples/best.png", "scores/mine.txt", "x.npz", "out/a.png"]

    def die(*_):
        raise Killed

    def resume(patch, *flags):
        circlegan("--config=quickstart:circlegan", f"--workdir={run}", f"--config.steps={max(kept) + 3}", *flags)

    def killed(patch):
        patch.setattr(
            *chance.choice([(logs.Logs, "sync"), (recorder.Recorder, "_standing"), (Workdir, "describe")]), die
        )
        resume(patch)

    def changed(patch):
        resume(patch, f"--config.{chance.choice(['seed=1', 'log_every=1', 'data.flip=True', 'keep_older=0'])}")

    def signalled(patch):
        stop_at(patch, chance.randint(1, 2))
        resume(patch)

    def written(patch):
        circlegan(
            chance.choice(["sample", "export"]), f"--workdir={run}", f"--out={run / chance.choice([*places, 'out'])}"
        )

    actions = [resume, killed, killed, changed, changed, signalled, *[written] * 8]
    for action in chance.sample(actions, len(actions)):
        if (path := run / chance.choice(places)).parent.is_dir() and not path.exists():
            path.write_bytes(foreign.setdefault(path, encoded(noise(len(foreign)))))
        kept |= set(kept_steps(run))
        with monkeypatch.context() as patch, contextlib.suppress(UserError, Stopped, Killed):
            action(patch)
        assert {path: path.read_bytes() for path in foreign} == foreign and kept <= set(kept_steps(run))
    assert len(foreign) > 2 and len(kept) > 4 and all(load(run, step).step == step for step in kept)
