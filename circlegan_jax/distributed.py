"""Joins the other processes of a job, where the environment says that there are any."""

import contextlib
import importlib.util
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import jax

from circlegan_jax.errors import UserError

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
        return {"cluster_detection_method": "slurm"}
    if several("OMPI_COMM_WORLD_SIZE"):
        return {"cluster_detection_method": "ompi"}
    pod = any("," in environment.get(name, "") for name in ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"))
    if pod or several("MEGASCALE_NUM_SLICES") or environment.get("CIRCLEGAN_DISTRIBUTED") == "1":
        return {}
    if several("WORLD_SIZE", "PMI_SIZE") or any(name in environment for name in EXPLICIT):
        raise UserError(
            "The environment says that this is one of several processes, but not how to reach the others. "
            f"Set all of {', '.join(EXPLICIT)}, or use a script in launch/."
        )
    return None


def join() -> None:
    """Must come before any other use of JAX. It does nothing, and probes nothing, on a plain machine."""
    if jax.distributed.is_initialized():
        return
    arguments = launch_arguments(os.environ)
    if arguments is not None:
        try:
            jax.distributed.initialize(**arguments, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"This process could not join the others of its job, so it will not run: {error}"
            ) from error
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
