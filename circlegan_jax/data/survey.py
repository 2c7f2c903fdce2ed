"""Finds a run's data and checks the room for it, without decoding or copying it."""

import math
from typing import NamedTuple

from circlegan_jax.data import sources
from circlegan_jax.data.classes import chosen_classes
from circlegan_jax.data.formats.tfds_opening import Job, TFDSImages
from circlegan_jax.data.pixels.images import Target, is_image_name
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.store import cache, prepared
from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

REMOTE_REMEDY = "Set CACHE_DIR to a larger disk on the hosts, and CACHE_GB to its room."


class Survey(NamedTuple):
    """A sentence about the data, and its counts where they show."""

    found: str
    classes: int | None
    size: int | None


def survey(source: str, target: Target, reading: Reading, job: Job, host_gb: float | None) -> Survey:
    """With `host_gb`, it answers for new machines that have that much room, and that reach only buckets."""
    row_bytes, classes, size, data_dir = math.prod(target.shape_for((0, 0, 3))), None, None, reading.data_dir
    if host_gb is not None and not source.startswith("builtin:"):
        field, path = ("data_dir", data_dir) if source.startswith("tfds:") else ("source", source)
        if not files.in_bucket(path):
            raise UserError(
                f"The hosts cannot read this machine's files. Put the data in a bucket, and give --config.data.{field}="
                "gs://... If it is on a disk that they mount, set DATA_ON_HOSTS=1."
            )
        if reading.table and not files.in_bucket(reading.table) and files.resolve(reading.table).exists():
            raise UserError(f"The hosts cannot read {reading.table}. Put it in a bucket, or in the source.")
    if source.startswith("tfds:"):
        images = TFDSImages.find(source, target, reading.split, data_dir, may_download=host_gb is None, job=job)
        if host_gb is None:
            images.check_room()
        records, needed = images.conversion.records, images.conversion.nbytes
        size, classes = records.size, _count_of(records.class_names, reading, source)
        found = f"{size:,} images"
    elif files.in_bucket(source):
        remote = sources.existing_path(source)
        listed = files.files_below(remote)
        if prepared.shard_name(0) in listed:
            classes = _count_of(prepared.read_manifest(remote)["class_names"], reading, source)
        decoded = row_bytes * sum(is_image_name(name or remote.name) for name in listed)
        found, needed = f"{len(listed):,} files", sum(length for length, _ in listed.values()) + decoded
        if host_gb is None and not cache.place(str(remote), digest_of(listed)).exists():
            files.check_room(files.cache_dir("data"), needed, f"The files of {remote}")
    else:
        size, classes, needed = sources.measure(source, target, reading)
        found = f"{size:,} images"
        files.check_room(files.cache_dir("data"), needed, "The decoded images")
    if host_gb is not None and needed > 1e9 * host_gb:
        raise UserError(f"{source} needs {needed / 1e9:.1f} GB on each host, which has {host_gb:g}. {REMOTE_REMEDY}")
    return Survey(f"{found}, which take {needed / 1e9:.1f} GB of working space", classes, size)


def _count_of(class_names: list[str], reading: Reading, source: str) -> int:
    reading.refuse_labels(source)
    chosen = chosen_classes(reading.classes, class_names) if reading.classes else class_names
    return 0 if reading.labels == "none" else len(chosen)
