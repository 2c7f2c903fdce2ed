"""Joins the other processes of a job, where the environment says that there are any."""

import contextlib
import importlib.util
import os
import pathlib
import re
import zlib
from collections.abc import Mapping
from typing import Any

import jax

from circlegan_jax.support.errors import Passing, UserError

EXPLICIT = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
HEARTBEAT_SECONDS = 60  # how long the others wait for a process that has died


def launch_arguments(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process that runs alone."""

    def several(*names: str) -> bool:
        return any(environment.get(name, "").isdecimal() and int(environment[name]) > 1 for name in names)

    if all(name in environment for name in EXPLICIT):
        address, count, index = (environment[name] for name in EXPLICIT)
        if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
            raise UserError(f"JAX_PROCESS_ID={index} must be a number below JAX_NUM_PROCESSES={count}.")
        numbers = {"num_processes": int(count), "process_id": int(index)}
        return {"coordinator_address": address, **numbers, "cluster_detection_method": "deactivate"}
    tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in environment else "SLURM_NTASKS"
    if several(tasks) and environment.keys() & {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"}:  # under srun
        own = "SLURM_GPUS_PER_TASK" in environment  # Such a task sees no GPU but its own.
        share = (0, 1) if own else (int(environment.get("SLURM_LOCALID", 0)), _slurm_tasks_here(environment))
        return {"cluster_detection_method": "slurm", **_gpu_share(environment, *share)}
    if several("OMPI_COMM_WORLD_SIZE"):
        rank, count_here = (int(environment.get(f"OMPI_COMM_WORLD_LOCAL_{name}", 0)) for name in ("RANK", "SIZE"))
        return _open_mpi_arguments(environment) | _gpu_share(environment, rank, count_here)
    pod = any("," in environment.get(name, "") for name in ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"))
    if pod or several("MEGASCALE_NUM_SLICES") or environment.get("CIRCLEGAN_DISTRIBUTED") == "1":
        return {}
    if several("WORLD_SIZE", "PMI_SIZE") or any(name in environment for name in EXPLICIT):
        raise UserError(
            "The environment says that this is one of several processes, but not how to reach the others. "
            f"Set all of {', '.join(EXPLICIT)}, or use a script in launch/."
        )
    return None


def visible_gpus(environment: Mapping[str, str]) -> int:
    """NVIDIA's, counted without starting JAX."""
    if (chosen := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(bool(re.match(r"\d|GPU-|MIG-", name.strip())) for name in chosen.split(","))
    return len(list(pathlib.Path("/dev").glob("nvidia[0-9]*")))


def _gpu_share(environment: Mapping[str, str], local_rank: int, local_count: int) -> dict[str, Any]:
    """Left to itself, JAX gives each process of a node one GPU, however many the node has."""
    each = visible_gpus(environment) // max(local_count, 1)
    if not each or not local_count or "JAX_LOCAL_DEVICE_IDS" in environment:
        return {}
    return {"local_device_ids": list(range(local_rank * each, (local_rank + 1) * each))}


def _slurm_tasks_here(environment: Mapping[str, str]) -> int:
    """Slurm writes `2(x3),1` for three nodes of two tasks, and one of one. 0 if it does not say."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return counts[int(environment.get("SLURM_NODEID", 0))] if counts else 0


def _open_mpi_arguments(environment: Mapping[str, str]) -> dict[str, Any]:
    """From version 5 on, Open MPI does not tell a process where the first one is."""
    if "OMPI_MCA_orte_hnp_uri" in environment:
        return {"cluster_detection_method": "ompi"}
    count, index = int(environment["OMPI_COMM_WORLD_SIZE"]), int(environment["OMPI_COMM_WORLD_RANK"])
    known = {"num_processes": count, "process_id": index, "cluster_detection_method": "deactivate"}
    if "JAX_COORDINATOR_ADDRESS" in environment:
        return known | {"coordinator_address": environment["JAX_COORDINATOR_ADDRESS"]}
    if environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == str(count):
        address = f"127.0.0.1:{61_440 + zlib.crc32(environment.get('PMIX_NAMESPACE', '').encode()) % 4096}"
        return known | {"coordinator_address": address, "coordinator_bind_address": address}
    if importlib.util.find_spec("mpi4py"):
        return {"cluster_detection_method": "mpi4py"}
    raise UserError(
        "Open MPI 5 does not name the first host. Add `-x JAX_COORDINATOR_ADDRESS=FIRST_HOST:PORT` to mpirun."
    )


def join() -> None:
    """Must come before any other use of JAX. It does nothing, and probes nothing, on a plain machine."""
    if jax.distributed.is_initialized():
        return
    arguments = launch_arguments(os.environ)
    if arguments is not None:
        try:
            jax.distributed.initialize(**arguments, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
        except (RuntimeError, ValueError) as error:
            raise Passing(f"This process could not join the others of its job, so it will not run: {error}") from error
    elif _on_cloud_tpu():
        with contextlib.suppress(RuntimeError):  # Too late if JAX is in use already, which is fine on one host.
            jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
    if not jax.distributed.is_initialized() and jax.process_count() > 1:
        raise UserError(
            "This is one host of several. Set CIRCLEGAN_DISTRIBUTED=1, and train before any other use of JAX."
        )


def _on_cloud_tpu() -> bool:
    """A TPU VM's environment does not tell a pod from one host; its metadata does. Notebooks have no metadata."""
    has_chips = any(pathlib.Path(device).exists() for device in ("/dev/accel0", "/dev/vfio/0"))
    wanted = "TPU_SKIP_MDS_QUERY" not in os.environ and os.environ.get("JAX_PLATFORMS") != "cpu"
    return has_chips and wanted and importlib.util.find_spec("libtpu") is not None
