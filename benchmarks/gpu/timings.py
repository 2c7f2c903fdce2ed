"""The pieces that need the GPU to themselves: the races with PyTorch and among XLA's flags, and the reference tests."""

import json
import os
import subprocess

from benchmarks.gpu.job import TINY, Job, Record, python

GRAPHS = "--xla_gpu_enable_command_buffer=+CONVOLUTION --xla_gpu_graph_min_graph_size=1"
OVERLAP = "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
# What might be faster than the defaults: XLA's flags, and config fields. docs/performance.md says why none is one.
CONTESTANTS = {
    "defaults": ("", []),
    "one_iteration_a_dispatch": ("", ["--set=steps_per_dispatch=1"]),
    "products_without_triton": ("--xla_gpu_enable_triton_gemm=false", []),
    "overlapping_kernels": (OVERLAP, []),
    "convolutions_in_graphs": (GRAPHS, []),
    "convolutions_in_graphs_overlapping": (f"{GRAPHS} {OVERLAP}", []),
    "fused_convolutions": ("--xla_gpu_experimental_enable_conv_fusion=true", []),
}


def _timed(job: Job, config: str, *arguments: str, xla_flags: str = "") -> Record:
    out = job.workdirs / "timings"
    tiny = [f"--set={field}={value}" for field, value in TINY.items()] + ["--rounds=1", "--loop_seconds=0"]
    flags = [f"--out={out}", "--rounds=3", *arguments, *(tiny if job.rehearse else [])]
    python("-m", "benchmarks.speed", config, *flags, env=os.environ | {"XLA_FLAGS": xla_flags})
    return json.loads((out / f"speed_{config}.json").read_text())


def contestant(job: Job, name: str) -> Record:
    xla_flags, fields = CONTESTANTS[name]
    return _timed(job, "cifar10", "--torch_python=", "--loop_seconds=0", *fields, xla_flags=xla_flags)


def against_torch(job: Job, config: str) -> Record:
    """The sides at batch 256 may not fit one GPU together. If so, ours is timed alone."""
    fewer_classes = ["--set=data.num_classes=10"] * job.rehearse
    flags = [*fewer_classes, f"--loop_seconds={20 if config == 'cifar10' else 0}"]
    try:
        return _timed(job, config, f"--torch_python={job.torch_python}", *flags)
    except subprocess.CalledProcessError:
        return _timed(job, config, "--torch_python=", *flags)


def reference(job: Job) -> Record:
    chosen = "bfloat16" if job.rehearse else "not cpu"  # A GPU would round the CPU's forms.
    tests = ["tests/methods/test_reference.py", "tests/layers", "-k", chosen]
    platforms = "cpu" if job.rehearse else "cuda,cpu"
    python("-m", "pytest", *tests, env=os.environ | {"JAX_PLATFORMS": platforms, "XLA_FLAGS": ""})
    return {"passed": tests}
