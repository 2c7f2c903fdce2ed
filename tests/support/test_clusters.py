"""What a process makes of the environment that a cluster gives it."""

import contextlib
import importlib.util
import sys

import jax
import pytest

from circlegan_jax import UserError, cli
from circlegan_jax.support import distributed, runtime
from circlegan_jax.support.errors import Diverged, Passing

# As Open MPI 5.0.11 sets them, for the last of four processes on two nodes.
OPEN_MPI_5 = {
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_RANK": "3",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "PMIX_NAMESPACE": "prterun-node-3321@1",
}
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1", "TPU_WORKER_HOSTNAMES": "localhost"}, None),
        ({"SLURM_STEP_NUM_TASKS": "8"}, {"cluster_detection_method": "slurm"}),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_orte_hnp_uri": "1.0;tcp://a:1"}, {"cluster_detection_method": "ompi"}),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, {}),
        ({"CIRCLEGAN_DISTRIBUTED": "1"}, {}),
    ],
)
def test_the_environment_says_whether_to_join_others(environment, expected):
    assert distributed.launch_arguments(environment | NO_GPUS) == expected


@pytest.mark.parametrize("environment", [{"WORLD_SIZE": "4"}, {"JAX_NUM_PROCESSES": "2"}])
def test_a_half_described_job_never_runs_as_copies(environment):
    with pytest.raises(UserError, match="one of several processes"):
        distributed.launch_arguments(environment)


@pytest.mark.parametrize(
    ("tasks_per_node", "more", "expected"),
    [
        ("1(x2)", {}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ("8(x2)", {"SLURM_LOCALID": "5"}, [5]),
        ("4(x2),2", {"SLURM_NODEID": "2", "SLURM_LOCALID": "1"}, [4, 5, 6, 7]),
        ("8(x2)", {"SLURM_LOCALID": "5", "SLURM_GPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": "0"}, [0]),
        ("1(x2)", {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
    ],
)
def test_slurm_tasks_share_out_all_of_their_nodes_gpus(tasks_per_node, more, expected):
    job = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": tasks_per_node}
    arguments = distributed.launch_arguments(job | {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"} | more)
    assert arguments.get("local_device_ids") == expected


def test_open_mpi_5_joins_or_says_what_it_lacks():
    with pytest.raises(UserError, match="-x JAX_COORDINATOR_ADDRESS"):
        distributed.launch_arguments(OPEN_MPI_5)
    told = distributed.launch_arguments(OPEN_MPI_5 | {"JAX_COORDINATOR_ADDRESS": "a:1", "CUDA_VISIBLE_DEVICES": "2,3"})
    assert [told[name] for name in ("coordinator_address", "num_processes", "process_id")] == ["a:1", 4, 3]
    assert told["local_device_ids"] == [1]
    one_node = distributed.launch_arguments(OPEN_MPI_5 | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"})
    assert one_node["coordinator_address"].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("plugin", "gpus", "platforms", "refused"),
    [(True, "0", "", True), (True, "0", "cpu", False), (True, "-1", "", False), (False, "0", "", False)],
)
def test_a_gpu_that_jax_could_not_start_is_not_left_idle(monkeypatch, plugin, gpus, platforms, refused):
    jax.devices()
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: plugin and name == "jax_cuda13_plugin")
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    with (
        pytest.raises(UserError, match="EXTRAS=cuda12") if refused else contextlib.nullcontext(),
        runtime.on_all_devices(),
    ):
        assert not refused


@pytest.mark.parametrize(
    ("error", "restarts"),
    [(Passing, True), (TimeoutError, True), (RuntimeError, True), (UserError, False), (Diverged, False)],
)
def test_a_launched_job_asks_for_a_restart_only_where_one_may_help(monkeypatch, error, restarts):
    def fail(_):
        raise error("it failed")

    monkeypatch.setattr(cli, "run", fail)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.setenv("CIRCLEGAN_DISTRIBUTED", "1")
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    assert stopped.value.code and (stopped.value.code in (42, *range(127, 256))) == restarts  # xpk 1.16's list
