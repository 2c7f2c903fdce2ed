"""The one place where an older checkpoint is brought up to date. That happens as it is read, and no file changes."""

from collections.abc import Callable
from typing import Any

from circlegan_jax.support import files

Meta = dict[str, Any]


def _from_version_1(meta: Meta) -> Meta:
    """Version 1 gave every trunk the ResNet's fields, and had no regularisers, schedules or origin."""
    d = meta["config"]["discriminator"]
    foreign = () if d["architecture"] == "resnet" else ("flat_blocks", "hidden_width", "identity_skip")
    d = {name: value for name, value in d.items() if name not in foreign}
    added = {"regularisers": {}, "schedules": {}, "origin": {"config": "", "overrides": [], "code": []}}
    return meta | {"config": meta["config"] | {"discriminator": d} | added}


# Each takes one version to the next.
MIGRATIONS: tuple[Callable[[Meta], Meta], ...] = (_from_version_1,)
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrated(meta: Meta, path: files.PathLike) -> Meta:
    """A checkpoint's description as this release would have written it."""
    files.check_version(meta, FORMAT_VERSION, path)
    for migration in MIGRATIONS[meta["format_version"] - 1 :]:
        meta = migration(meta)
    return meta | {"format_version": FORMAT_VERSION}
