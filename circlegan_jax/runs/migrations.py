"""The one place where an older checkpoint is brought up to date. That happens as it is read, and no file changes."""

from collections.abc import Callable
from typing import Any

from circlegan_jax.support import files

Meta = dict[str, Any]
NO_CHOICE_OF_LABELS = {"labels": "", "label_column": "", "classes": []}
AS_PUBLISHED = {"class_shares": "equal", "classifier_schedule": "published"}
AS_FITTED = {"class_shares": "reference", "classifier_schedule": "fitted"}


def _from_version_1(meta: Meta) -> Meta:
    """Version 1 had no checksums, gave every trunk the ResNet's fields, and read its data by the first rules."""
    config, data = meta["config"], meta["config"]["data"]
    d = config["discriminator"]
    foreign = () if d["architecture"] == "resnet" else ("flat_blocks", "hidden_width", "identity_skip")
    from_a_paper = config["evaluation"]["weights"] == "raw" or data["source"] == "tfds:imagenet2012"
    changed = {
        "data": data | {"split": meta["data"]["split"] or "train", "rules": 1} | NO_CHOICE_OF_LABELS,
        "discriminator": {name: value for name, value in d.items() if name not in foreign},
        "evaluation": config["evaluation"] | (AS_PUBLISHED if from_a_paper else AS_FITTED) | {"num_reference": 0},
        "generator": config["generator"] | {"code_size": 0, "code_groups": 64, "code_spread": 1.0, "code_noise": 0.0},
        **{"minutes": 0.0, "scale": 1.0, "fake_labels": "uniform", "simultaneous": False},
        "regularisers": {},
        "schedules": {},
        "origin": {"config": "", "overrides": [], "code": []},
    }
    return meta | {"config": config | changed, "checksums": {}}


# Each takes one version to the next.
MIGRATIONS: tuple[Callable[[Meta], Meta], ...] = (_from_version_1,)
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrated(meta: Meta, path: files.PathLike) -> Meta:
    """A checkpoint's description as this release would have written it."""
    files.check_version(meta, FORMAT_VERSION, path)
    for migration in MIGRATIONS[meta["format_version"] - 1 :]:
        meta = migration(meta)
    return meta | {"format_version": FORMAT_VERSION}
