"""Fetches pretrained weights."""

import hashlib
import http.client
import pathlib
import shutil
import urllib.request

import numpy as np
import safetensors.numpy
from tqdm import tqdm

from circlegan_jax.evaluation.torch_files import load_state_dict
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError

LOCAL_COPY = (
    "give its path as --extractor_weights (in training, --config.evaluation.extractor_weights).\n"
    "For labelled data, the extractor `classifier` needs no download"
)


def sha256(path: pathlib.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, checksum: str) -> pathlib.Path:
    """The cached file. It gets its name only once its checksum is right."""
    path = files.cache_dir("weights") / url.rpartition("/")[2]
    if path.exists() and sha256(path) == checksum:
        return path
    try:
        with urllib.request.urlopen(url, timeout=30) as response, files.replacing(path) as file:
            with tqdm.wrapattr(response, "read", response.length, desc=path.name, delay=1) as reader:
                shutil.copyfileobj(reader, file)
            file.flush()
            if (found := sha256(pathlib.Path(file.name))) != checksum:
                raise OSError(f"what arrived has SHA-256 {found}, not {checksum}")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"{url} could not be downloaded: {error}.\nTry again, or fetch it elsewhere and {LOCAL_COPY}."
        ) from error
    return path


def local_file(path: str, name_in_folder: str) -> pathlib.Path:
    found = pathlib.Path(path).expanduser()
    found = found / name_in_folder if found.is_dir() else found
    if not found.is_file():
        raise UserError(f"The extractor's weights, {found}, do not exist.")
    return found


def read_tensors(path: pathlib.Path) -> dict[str, np.ndarray]:
    if path.suffix != ".safetensors":
        return load_state_dict(path)
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}. Remove it and fetch it again.") from error
