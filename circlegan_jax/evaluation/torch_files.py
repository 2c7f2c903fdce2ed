"""Reads a PyTorch state dict, in its old format or its zip format, without PyTorch and without running its code."""

import collections
import io
import pathlib
import pickle
import zipfile
from typing import IO, Any, NamedTuple

import numpy as np

from circlegan_jax.support.errors import UserError

STORAGES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


class _Storage(NamedTuple):
    dtype: str
    key: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Knows the few names that a state dict needs, and refuses every other."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        allowed = {
            "collections.OrderedDict": collections.OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda *fields: _Tensor(*fields[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no part of a state dict")
        return allowed[f"{module}.{name}"]

    def persistent_load(self, reference: tuple[Any, ...]) -> _Storage:
        _, dtype, key, *_ = reference
        self.dtypes[key] = dtype
        return _Storage(dtype, key)


def load_state_dict(path: pathlib.Path) -> dict[str, np.ndarray]:
    content = path.read_bytes()
    try:
        tensors, storages = (_read_zip if content.startswith(b"PK") else _read_legacy)(io.BytesIO(content))
        return {name: _array(tensor, storages[tensor.storage.key]) for name, tensor in tensors.items()}
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError(f"{path} is not a plain PyTorch state dict: {error}.") from error


def _read_zip(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(archive.open(f"{root}/data.pkl"))
        return unpickler.load(), {key: archive.read(f"{root}/data/{key}") for key in unpickler.dtypes}


def _read_legacy(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, bytes]]:
    """Five pickles (a magic number, a version, system facts, the dict, its storages' keys), then the storages."""
    for _ in range(3):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    tensors, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        storages[key] = file.read(int.from_bytes(file.read(8), "little") * np.dtype(unpickler.dtypes[key]).itemsize)
    return tensors, storages


def _array(tensor: _Tensor, storage: bytes) -> np.ndarray:
    if tensor.storage.dtype not in STORAGES.values():
        raise ValueError("a tensor has no known type")
    item = np.dtype(tensor.storage.dtype).itemsize
    # Unlike as_strided, this constructor checks that the view stays inside the buffer.
    return np.ndarray(
        tensor.shape, tensor.storage.dtype, storage, tensor.offset * item, [s * item for s in tensor.strides]
    )
