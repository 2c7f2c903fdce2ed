import os
import pathlib
import shutil
import threading

# Before JAX is imported. Tests run on four simulated devices, and spend their time compiling rather than running.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(pathlib.Path(__file__).parents[1] / ".pytest_cache" / "xla"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# Left to itself, gcsfs asks the cloud's metadata server for credentials and for telemetry, and asks a bucket's kind.
os.environ.update(FSSPEC_GCS_TOKEN="anon", GCSFS_NO_TELEMETRY="1", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")
os.environ.update(NO_GCE_CHECK="true", STORAGE_EMULATOR_HOST="http://127.0.0.1:1")

import numpy as np
import pytest
import safetensors.numpy
from bucket import Bucket
from helpers import tiny_config, write_npz

import circlegan_jax
from circlegan_jax.networks.frozen_resnet import kernel_shapes


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["CIRCLEGAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "shades.npz")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, data, private_folders):
    """Six steps, with checkpoints at 3 and 6. Tests that change a run take `run` instead."""
    workdir = tmp_path_factory.mktemp("runs") / "finished"
    circlegan_jax.train(tiny_config(data), workdir)
    return workdir


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    """A folder with random weights in the form of timm's ResNet-18."""
    random, tensors = np.random.default_rng(0), {}
    for name, shape in kernel_shapes(3).items():
        tensors[f"{name}.weight"] = (
            random.standard_normal(shape[::-1], np.float32) / np.prod(shape[:3], dtype=int) ** 0.5
        )
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        for part, middle in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            tensors[f"{norm}.{part}"] = random.normal(middle, 0.1, shape[-1])
    folder = tmp_path_factory.mktemp("private") / "resnet18"
    folder.mkdir()
    safetensors.numpy.save_file({name: np.float32(x) for name, x in tensors.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "moved run")


@pytest.fixture
def bucket(monkeypatch):
    """gs://b, through the real gcsfs."""
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def new_cache(tmp_path_factory, monkeypatch):
    """Each call moves the test to another machine's cache."""

    def move():
        monkeypatch.setenv("CIRCLEGAN_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        return folder

    return move
