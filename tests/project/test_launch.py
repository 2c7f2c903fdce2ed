"""The launchers, against stand-in executables."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from helpers import ROOT

AWKWARD = [
    "--workdir=gs://b/run",
    '--config.data.source=it\'s "my" $HOME/$(id) $$ `x` *',
    "--config.generator.widths=(8, 4)",
]
STAND_IN = """#!{python}
import json, os, pathlib, sys
home, call = pathlib.Path({home!r}), [pathlib.Path(sys.argv[0]).name, *sys.argv[1:]]
with (home / "calls").open("a") as calls:
    print(json.dumps(call), file=calls)
if call[0] == "python" and "FAIL_CHECK" in os.environ or call[0] == "ssh-add":
    sys.exit(1)
if "scp" in call and "SSH_AUTH_SOCK" in os.environ:
    sys.exit("SSH Key is not present in the SSH agent.")
for word, name in (("list", "slice"), ("tpu_worker.sh state", "job")):
    if any(word == part or f"/{{word}}" in part for part in call):
        first, *rest = (home / name).read_text().split(",")
        (home / name).write_text(",".join(rest))
        print(first)
"""


@pytest.fixture
def launch(tmp_path):
    for name in ("gcloud", "xpk", "docker", "kubectl", "sbatch", "ssh-add", "python"):
        (tmp_path / name).write_text(STAND_IN.format(python=sys.executable, home=str(tmp_path)))
        (tmp_path / name).chmod(0o755)
    cloud = {"TPU_NAME": "gan", "ZONE": "z", "TPU_TYPE": "v6e-16", "CLUSTER": "c", "WORKLOAD": "w", "IMAGE": "i:1"}
    local = {"POLL_SECONDS": "0", "PORT": "1", "PYTHON": str(tmp_path / "python")}

    def call(script, *arguments, **more):
        (tmp_path / "calls").write_text("")
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **cloud, **local, **more}
        result = subprocess.run(
            [ROOT / "launch" / script, *arguments], env=environment, capture_output=True, text=True, timeout=60
        )
        return result, [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return call


def words(line):
    """What a real shell makes of a line of arguments."""
    return subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")[:-1]


def remote_command(call):
    return next(part for part in call if part.startswith("--command=")).removeprefix("--command=")


def test_a_tpu_slice_is_made_again_after_a_preemption(launch, tmp_path):
    (tmp_path / "slice").write_text(",PROVISIONING,ACTIVE,ACTIVE,SUSPENDING,SUSPENDED,,ACTIVE,ACTIVE")
    (tmp_path / "job").write_text("absent,running,absent,exit 0")
    result, calls = launch("tpu.sh", "train", *AWKWARD, SPOT="1", SSH_AUTH_SOCK="agent", CACHE_DIR="/my disk")
    assert result.returncode == 0, result.stderr
    assert calls.pop(0)[0] == "ssh-add" and calls.pop(0)[-3:] == ["--check_data", "--host_gb=80", "--dry_run"]
    assert [call[4] for call in calls if call[4] in ("create", "scp", "delete")] == ["create", "scp", "delete"] * 2
    assert {"--spot", "--runtime-version=v2-alpha-tpuv6e", "--accelerator-type=v6e-16"} <= set(calls[1])
    starts = [words(remote_command(call)) for call in calls if "tpu_worker.sh start" in call[-1]]
    assert [[start[1], *start[5:]] for start in starts] == [["CIRCLEGAN_CACHE=/my disk", *AWKWARD]] * 2


def test_a_job_that_keeps_failing_gives_its_slice_back(launch, tmp_path):
    (tmp_path / "slice").write_text(",".join(["ACTIVE"] * 5))
    (tmp_path / "job").write_text("absent" + ",exit 1" * 4)
    result, calls = launch("tpu.sh", "train", *AWKWARD)
    assert result.returncode == 1 and calls[-1][4] == "delete"


def test_the_tpu_worker_detaches_and_reports(tmp_path):
    for name, text in {
        "launch/tpu_worker.sh": (ROOT / "launch" / "tpu_worker.sh").read_text(),
        ".venv/bin/python": '#!/bin/bash\ntrap "exit 143" TERM; printf "%s\\n" "$@"; while sleep 0.05; do :; done',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    script = f"""w=launch/tpu_worker.sh; $w state; $w start {shlex.join(AWKWARD)}
    until [[ -s job.log && -s job.pid ]]; do sleep 0.05; done; $w state; $w stop
    until [[ -s job.status ]]; do sleep 0.05; done; $w state; cat job.status job.log"""
    output = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True, timeout=60)
    assert output.splitlines() == ["absent", "running", "stopped", "143", "main.py", *AWKWARD]


def test_gke(launch):
    result, (_, build, push, create) = launch("gke.sh", "train", *AWKWARD)
    assert result.returncode == 0 and (build[:2], push[:2]) == (["docker", "build"], ["docker", "push"])
    assert push[2].startswith("i:1-") and f"--tag={push[2]}" in build and f"--docker-image={push[2]}" in create
    assert launch("gke.sh", "train", *AWKWARD)[1][2] != push  # A node would not pull the same tag again.
    assert "CIRCLEGAN_CACHE=/dev/shm/circlegan" in remote_command(create)
    assert "--max-restarts=100" in create and words(remote_command(create))[6:] == AWKWARD
    assert "$$" not in remote_command(create) and "$(" not in remote_command(create)


def test_slurm_gives_each_task_all_of_its_nodes_gpus(launch):
    _, (check, call) = launch("slurm.sh", *AWKWARD, NODES="2")
    assert check[-3:] == ["--check_data", "--processes=16", "--dry_run"]
    assert {"--nodes=2", "--ntasks-per-node=8", "--gres=gpu:8", "--requeue"} <= set(call) and call[-3:] == AWKWARD


def test_slurm_checks_only_what_it_can(launch):
    assert [call[0] for call in launch("slurm.sh", "evaluate", "--workdir=a")[1]] == ["sbatch"]
    assert "--check_data" not in launch("slurm.sh", *AWKWARD, DATA_ON_HOSTS="1")[1][0]


def test_a_slurm_job_saves_and_requeues_before_its_time_is_up(tmp_path):
    for name, body in {
        "srun": 'trap "sleep 0.2; echo saved; exit 143" TERM; echo $$ >step; echo up; while sleep .05; do :; done',
        "scancel": 'echo scancel "$@"; kill -TERM "$(cat step)"',
        "scontrol": 'echo scontrol "$@"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    job = subprocess.Popen(
        [ROOT / "launch" / "slurm_job.sh", "x"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    )
    job.stdout.readline()
    job.send_signal(signal.SIGUSR1)
    assert job.communicate(timeout=60)[0].splitlines() == ["scancel --signal=TERM 7", "saved", "scontrol requeue 7"]


def test_local_processes(launch):
    result, calls = launch("local.sh", "3", *AWKWARD)
    assert result.returncode == 0 and [call[2:] for call in calls] == [AWKWARD] * 3


@pytest.mark.parametrize("arguments", [["local.sh", "2"], ["slurm.sh"], ["tpu.sh", "train"], ["gke.sh", "train"]])
def test_printing_runs_nothing(launch, arguments):
    result, calls = launch(arguments[0], "--print", *arguments[1:], *AWKWARD)
    assert result.returncode == 0 and not calls
    assert any("widths=(8, 4)" in word for line in result.stdout.splitlines() for word in words(line))


@pytest.mark.parametrize("arguments", [["slurm.sh"], ["tpu.sh", "train"], ["gke.sh", "train"]])
def test_nothing_is_asked_for_after_a_failed_check(launch, arguments):
    result, calls = launch(*arguments, *AWKWARD, FAIL_CHECK="1")
    assert result.returncode == 1 and [call[0] for call in calls] == ["python"]


def test_a_workdir_that_a_preemption_would_lose_is_refused(launch):
    result, calls = launch("tpu.sh", "train", "--config=imagenet128")
    assert result.returncode == 2 and "--workdir=gs://" in result.stderr and not calls
