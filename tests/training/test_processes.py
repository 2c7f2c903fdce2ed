"""Real processes and real signals, on loopback."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import ROOT, kept_steps, metrics, relative_error, saved_leaves, tiny_flags, untimed_metrics, write_npz
from PIL import Image
from tfds_sets import write_set

from circlegan_jax import load
from circlegan_jax.data.classes import ASSETS

pytestmark = pytest.mark.slow

PATIENCE = 600


class Job:
    def __init__(self, folder):
        self.workdir, self.log, self.started = folder / "run", folder / "log", []

    def start(self, arguments, devices=1, program=(sys.executable, ROOT / "main.py"), **environment):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
        with self.log.open("a") as log:
            command = [*program, *arguments, f"--workdir={self.workdir}"]
            self.started.append(
                subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
            )
        return self.started[-1]

    def start_pair(self, arguments, **options):
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
        return [self.start(arguments, 2, JAX_PROCESS_ID=str(index), **shared, **options) for index in range(2)]

    def finish(self, *arguments, **options):
        assert self.start(*arguments, **options).wait(PATIENCE) == 0, self.log.read_text()

    @property
    def saved(self):
        return max(kept_steps(self.workdir), default=0)

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.started[-1].poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.002)


@pytest.fixture
def new_job(tmp_path_factory):
    jobs = []
    yield lambda: jobs.append(Job(tmp_path_factory.mktemp("job"))) or jobs[-1]
    for process in (process for job in jobs for process in job.started if process.poll() is None):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.long)])
def test_kills_at_random_moments_change_no_bit(new_job, data, kills):
    flags = tiny_flags(data, steps=15 * kills, checkpoint_every=3, sample_every=50, keep_last=1, keep_older=2)
    unbroken, job, chance, mid_save = new_job(), new_job(), random.Random(0), 0
    unbroken.finish(flags)

    def drafts():
        return list(job.workdir.glob("checkpoints/*tmp*"))

    for kill in range(kills):
        before, process = job.saved, job.start(flags)
        if kill % 5 == 4:
            time.sleep(chance.uniform(0, 8))
        else:
            job.wait_for(lambda before=before: job.saved > before)
            if kill % 2:
                time.sleep(chance.uniform(0, 0.3))
            else:
                job.wait_for(drafts)
                time.sleep(chance.uniform(0, 0.03))
        process.kill()
        process.wait()
        mid_save += bool(drafts())
    job.finish(flags)
    assert mid_save and not drafts()
    np.testing.assert_equal(saved_leaves(job.workdir), saved_leaves(unbroken.workdir))
    assert untimed_metrics(job.workdir) == untimed_metrics(unbroken.workdir)


def endless(data):
    return tiny_flags(data, steps=10**6, log_every=1, checkpoint_every=10**6, sample_every=10**6)


def wait_for_new_rows(job):
    """Past every row of an earlier process, saved or not."""
    path = job.workdir / "metrics.jsonl"

    def count():
        return path.read_text().count("\n") if path.exists() else 0

    before = count()
    job.wait_for(lambda: count() > before + 3)


def test_sigterm_and_ctrl_c_save_and_say_how_to_resume(new_job, data):
    job = new_job()
    for number in (signal.SIGTERM, signal.SIGINT):
        process = job.start(endless(data))
        wait_for_new_rows(job)
        process.send_signal(number)
        assert process.wait(PATIENCE) == 128 + number
        assert [row["step"] for row in metrics(job.workdir)] == list(range(1, job.saved + 1))
    assert job.log.read_text().count("Run the same command to resume") == 2 and "Traceback" not in job.log.read_text()


def test_a_closed_pipe_and_a_narrow_encoding_stop_nothing(new_job, tmp_path):
    job, data = new_job(), write_npz(tmp_path / "a.npz", class_names=["\u732b", "b", "c"])
    command = [sys.executable, ROOT / "main.py", *endless(data), f"--workdir={job.workdir}"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "JAX_NUM_CPU_DEVICES": "1"}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    )
    job.started.append(process)
    assert b"\\u732b" in process.stdout.readline()
    process.stdout.close()  # as when Ctrl-C ends `tee`
    wait_for_new_rows(job)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130 and job.saved > 3


def test_two_processes_stop_together_and_outlive_a_kill(new_job, data):
    job = new_job()
    for number, victim in ((signal.SIGTERM, 1), (signal.SIGKILL, 1), (signal.SIGINT, 0)):
        before, pair = job.saved, job.start_pair(endless(data))
        wait_for_new_rows(job)
        pair[victim].send_signal(number)
        statuses = [process.wait(PATIENCE) for process in pair]
        if number == signal.SIGKILL:
            assert statuses[0] != 0 and job.saved == before
        else:
            assert set(statuses) <= {130, 143} and job.saved > before, job.log.read_text()
            assert [row["step"] for row in metrics(job.workdir)] == list(range(1, job.saved + 1))


def assert_same_training(workdir, other):
    ours, theirs = saved_leaves(workdir), saved_leaves(other)
    # Adam turns rounding into whole steps where the true gradient is 0, as for a bias before a norm.
    names = [name for name in ours if "params" in name and name.endswith(("direction", "pivots"))]
    assert relative_error([ours[name] for name in names], [theirs[name] for name in names]) < 1e-3
    for row, expected in zip(metrics(workdir), metrics(other), strict=True):
        assert (row["loss_d"], row["loss_g"]) == pytest.approx((expected["loss_d"], expected["loss_g"]), rel=1e-3)


def test_two_processes_of_two_devices_match_one(new_job, data, finished_run):
    job = new_job()
    scoring = {
        "every": 6,
        "extractor": "classifier",
        "classifier_steps": 4,
        "num_samples": 30,
        "metrics": "fid,recall,gan_test",
    }
    flags = tiny_flags(data, shard_optimizer=True, **{f"evaluation__{name}": value for name, value in scoring.items()})
    job.finish(flags, program=(ROOT / "launch" / "local.sh", "2"), DEVICES="2", PYTHON=sys.executable)
    assert_same_training(job.workdir, finished_run)
    assert {"fid_classifier", "recall_classifier", "gan_test"} <= set(metrics(job.workdir)[-1])
    assert job.log.read_text().count("Finished") == len(list(job.workdir.glob("events.*"))) == 1
    assert load(job.workdir, "best").step == 6 and len(list(job.workdir.glob("samples/*"))) == 2


def test_two_hosts_convert_a_large_set_together_and_keep_no_compile_cache_of_their_own(new_job, tmp_path):
    program = (
        "from circlegan_jax import cli; from circlegan_jax.data import dataset; "
        "from circlegan_jax.data.store import conversion; "
        "dataset.MEMORY_LIMIT, conversion.LEAST_SHARD_BYTES = 0, 900; cli.main()"
    )
    job, flags = new_job(), tiny_flags("tfds:swatches", steps=1, data__data_dir=ROOT / "tests/fixtures/tfrecord")
    options = {"program": (sys.executable, "-c", program), "JAX_COMPILATION_CACHE_DIR": ""}
    pair = job.start_pair(flags, CIRCLEGAN_CACHE=str(tmp_path), **options)
    assert [process.wait(PATIENCE) for process in pair] == [0, 0], job.log.read_text()
    assert job.saved == 1 and len(list(job.workdir.glob("converted/*/images-*.bin"))) == 3
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_run_saved_on_eight_devices_resumes_on_two_and_samples_on_one(new_job, data, tmp_path):
    job, flags = new_job(), tiny_flags(data, shard_optimizer=True)
    job.finish(flags, 8)
    (tmp_path / "eight" / "checkpoints").mkdir(parents=True)
    (job.workdir / "checkpoints" / "6").rename(tmp_path / "eight" / "checkpoints" / "6")
    (tmp_path / "eight" / "metrics.jsonl").write_text((job.workdir / "metrics.jsonl").read_text())
    job.finish(flags, 2)
    assert "Resuming from step 3" in job.log.read_text()
    assert_same_training(job.workdir, tmp_path / "eight")
    job.finish(["sample", "--num=5", f"--out={tmp_path / 'a.npz'}"], 1)
    np.testing.assert_allclose(np.load(tmp_path / "a.npz")["images"], load(job.workdir).sample(5), atol=1)


@pytest.mark.long
def test_imagenet128_trains_from_tfds_at_full_width(new_job, tmp_path):
    names = [line.split("\t")[0] for line in (ASSETS / "imagenet_classes.tsv").read_text().splitlines()]
    write_set(tmp_path, name="imagenet2012", class_names=names, size=160)
    job, options = new_job(), {"XLA_FLAGS": "", "TFDS_DATA_DIR": str(tmp_path)}
    job.finish(
        [f"--config={ROOT / 'configs' / 'imagenet128.py'}", "--config.batch_size=2", "--config.steps=3"], **options
    )
    job.finish(["sample", "--classes=goldfish,school bus", "--num=2", f"--out={tmp_path / 'out'}"], **options)
    assert "G 42,019,270, D 41,536,592, centres 1,024,000" in job.log.read_text() and job.saved == 3
    assert Image.open(tmp_path / "out" / "n01443537" / "000000.png").size == (128, 128)
