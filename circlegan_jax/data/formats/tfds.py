"""Reads TFDS image sets in both their file formats, without TensorFlow. Only `download` needs it."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import re
import resource
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.proto import tf_example_pb2

from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.formats.tfrecord import read_records
from circlegan_jax.data.layouts.splits import SPLITS, MissingSplit
from circlegan_jax.data.pixels.images import Target, stack_on_all_cores, to_pixels
from circlegan_jax.data.records import Record, Records
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, first_line, listing
from circlegan_jax.support.hashing import digest_of

OWN_FEATURES = "tensorflow_datasets."
INSTALL = "`make setup EXTRAS=tfds`, or `pip install '.[tfds]'` in the checkout"


def root_folder(data_dir: str) -> str:
    return str(files.resolve(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))


def download(name: str, data_dir: str, manual_dir: str = "") -> None:
    """Downloads and prepares a stock set as ArrayRecord. It loads TensorFlow, so it gets a process of its own."""
    _check_name(name)
    if not importlib.util.find_spec("tensorflow"):
        raise UserError(f"Preparing tfds:{name} needs TensorFlow. Install it with {INSTALL}.")
    manual = str(files.resolve(manual_dir)) if manual_dir else None
    try:
        builder = tfds.builder(name, data_dir=root_folder(data_dir), try_gcs=False, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=manual, try_download_gcs=False)
        )
    except Exception as error:  # Each builder raises its own kinds.
        cause = "\n".join(str(error).strip().splitlines()[:12])
        raise UserError(f"tfds:{name} could not be prepared in {root_folder(data_dir)}: {cause}") from error


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w+(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?", name):  # A namespace would go to a remote index.
        raise UserError(f"tfds:{name} is not of the form tfds:NAME, tfds:NAME/CONFIG or tfds:NAME:1.2.3.")


def _refuse_foreign_features(folder: epath.Path, depth: int = 2) -> None:
    """TFDS imports whatever module a set's description names for a feature, so a set could choose code to run."""

    def check(entry: dict[str, Any]) -> dict[str, Any]:
        for key in ("pythonClassName", "python_class_name", *["type"] * ("content" in entry)):
            if not str(entry.get(key, OWN_FEATURES)).startswith(OWN_FEATURES):
                raise UserError(
                    f"{path} names a feature from outside TFDS, {entry[key]!r}, which will not be imported."
                )
        for value in entry.values():  # An older form nests JSON as text.
            if isinstance(value, str) and value.lstrip().startswith("{"):
                with contextlib.suppress(json.JSONDecodeError):
                    json.loads(value, object_hook=check)
        return entry

    for path in files.children(folder):
        if path.name in ("features.json", "dataset_info.json"):
            with contextlib.suppress(json.JSONDecodeError):  # TFDS cannot read it either, and says so.
                json.loads(path.read_bytes(), object_hook=check)
        elif depth and path.is_dir():
            _refuse_foreign_features(path, depth - 1)


def _prepared_builder(name: str, data_dir: str, may_download: bool) -> Any:
    _check_name(name)
    folder = root_folder(data_dir)
    _refuse_foreign_features(epath.Path(folder) / re.split("[/:]", name)[0])
    try:
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=folder)
    except tfds.core.DatasetNotFoundError:
        pass
    command = ["download", f"--source=tfds:{name}", f"--data_dir={folder}"]
    has_tensorflow = importlib.util.find_spec("tensorflow")
    if (
        may_download
        and has_tensorflow
        and not subprocess.run([sys.executable, "-m", "circlegan_jax", *command]).returncode
    ):
        return _prepared_builder(name, data_dir, may_download=False)
    raise UserError(
        f"tfds:{name} is not prepared in {folder}. If it is elsewhere, give that folder as the data_dir.\n"
        + ("Otherwise run:" if has_tensorflow else f"Otherwise install the tfds extra ({INSTALL}) and run:")
        + f"\n  circlegan {shlex.join(command)}"
    )


@dataclasses.dataclass(frozen=True)
class TFDSSplit:
    name: str
    builder: Any
    split: str  # perhaps with a slice: train[:1000]

    @classmethod
    def find(cls, name: str, split: str, data_dir: str, may_download: bool) -> "TFDSSplit":
        builder = _prepared_builder(name, data_dir, may_download)
        splits = list(builder.info.splits)
        split = next((known for known in splits if split not in splits and SPLITS.get(split) == known), split)
        try:
            size = builder.info.splits[split].num_examples
        except (KeyError, ValueError, AssertionError) as error:
            raise MissingSplit(f"tfds:{name} has no split {split!r}. It has {listing(splits)}.") from error
        if not size:
            raise UserError(f"There are no images in split {split} of tfds:{name}, in {builder.data_dir}.")
        return cls(name, builder, split)

    def __len__(self) -> int:
        return self.builder.info.splits[self.split].num_examples

    @property
    def random_access(self) -> bool:
        return self.builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD

    @property
    def digest(self) -> str:
        """From what TFDS records, since hashing ImageNet would take an hour."""
        info = self.builder.info
        return digest_of(info.full_name, self.split, len(self), info.splits[self.split].num_bytes)

    @property
    def stamp(self) -> str:
        return digest_of(self.digest, (epath.Path(self.builder.data_dir) / "dataset_info.json").stat().mtime)

    @property
    def channels(self) -> int:
        """Unless they are asked for, RGBA images are laid on white."""
        return 1 if self.builder.info.features[self._key(tfds.features.Image, "image")].shape[-1] == 1 else 3

    def records(self, start: int, stop: int) -> Records:
        """The rows from `start` up to `stop`, in order."""
        parse, class_names = self._parser

        def scan() -> Iterator[Record]:
            return (parse(row, serialized) for row, serialized in enumerate(self._serialized(start, stop), start))

        return Records(
            scan, stop - start, class_names, self.split, f"tfds:{self.name}", self.digest, labelled_by="TFDS"
        )

    def check_files(self) -> None:
        present = {path.name for path in files.children(files.resolve(self.builder.data_dir))}
        names = (epath.Path(part.filename).name for part in self._parts)
        if missing := [name for name in names if name not in present]:
            raise UserError(f"{self.builder.data_dir} lacks {listing(missing, 3)}. Copy the set again.")

    def streamed(self, target: Target, labels: np.ndarray) -> Dataset:
        """Decodes rows as they are asked for."""
        parse, class_names = self._parser

        def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            records = list(map(parse, rows.tolist(), self._read_array_records(rows.tolist())))
            return stack_on_all_cores(lambda record: to_pixels(record.content, target), records), labels[rows]

        shape, origin = read(np.array([0]))[0].shape[1:], f"tfds:{self.name}"
        return Dataset(read, len(self), shape, class_names, self.digest, labels, split=self.split, origin=origin)

    def _key(self, kind: type, usual: str) -> str | None:
        """The feature of this kind: the supervised one, else the one with the usual name, else the only one."""
        features = self.builder.info.features
        keys = [key for key in features.keys() if isinstance(features[key], kind)]  # noqa: SIM118
        preferred = [key for key in (*(self.builder.info.supervised_keys or ()), usual) if key in keys]
        if kind is tfds.features.Image and not preferred and len(keys) != 1:
            raise UserError(
                f"tfds:{self.name} must have one image feature, or one named image. It has {listing(features.keys())}."
            )
        return preferred[0] if preferred else keys[0] if len(keys) == 1 else None

    @functools.cached_property
    def _parser(self) -> tuple[Any, list[str]]:
        image_key, label_key = self._key(tfds.features.Image, "image"), self._key(tfds.features.ClassLabel, "label")

        def fields(serialized: bytes) -> tuple[bytes, int]:
            features = tf_example_pb2.Example.FromString(serialized).features.feature
            return features[image_key].bytes_list.value[0], features[label_key].int64_list.value[0] if label_key else -1

        labelled = fields(next(self._serialized(0, 1)))[1] >= 0  # Unlabelled splits have -1 throughout.
        class_names = list(self.builder.info.features[label_key].names) if labelled else []

        def parse(row: int, serialized: bytes) -> Record:
            (content, label), name = fields(serialized), f"row {row} of tfds:{self.name}"
            if not (0 <= label < len(class_names) if labelled else label < 0):
                raise UserError(f"Split {self.split} mixes labelled and unlabelled images: {name} has label {label}.")
            return Record(row, name, content, max(label, 0))

        return parse, class_names

    @functools.cached_property
    def _array_records(self) -> Any:
        # The reader keeps every shard open, and ImageNet has as many as the usual limit of 1,024 open files.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        return self.builder.as_data_source(self.split, deserialize_method=raw)

    def _read_array_records(self, rows: Sequence[int]) -> Sequence[bytes]:
        try:
            return self._array_records.__getitems__(rows)
        except RuntimeError as error:
            raise UserError(
                f"{self.builder.data_dir} cannot be read, among rows {min(rows)} to {max(rows)} of {self.split}: "
                f"{first_line(error)}\nCopy the set again."
            ) from error

    @functools.cached_property
    def _parts(self) -> list[Any]:
        """Each file of the split, with the records to skip and to take."""
        return self.builder.info.splits[self.split].file_instructions

    def _serialized(self, start: int, stop: int) -> Iterator[bytes]:
        if self.random_access:
            for first in range(start, stop, 256):
                yield from self._read_array_records(range(first, min(first + 256, stop)))
        elif self.builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            first = 0
            for part in self._parts:
                low, high = max(start - first, 0), min(stop - first, part.take)
                if low < high:
                    yield from read_records(epath.Path(part.filename), part.skip + low, high - low)
                first += part.take
        else:
            raise UserError(
                f"tfds:{self.name} is stored as {self.builder.info.file_format}, not ArrayRecord or TFRecord."
            )
