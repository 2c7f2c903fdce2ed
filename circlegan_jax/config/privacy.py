"""Takes the names of a user's folders and buckets out of what is handed on."""

import copy
import pathlib
from typing import Any

from circlegan_jax.networks.frozen_resnet import REPOSITORY
from circlegan_jax.support import user_code

ELSEWHERE = "<elsewhere>/"


def last_name(source: str) -> str:
    """A path's last part, in a form that names no real file. Public sources, such as tfds:NAME, stay as they are."""
    if not source or source.startswith(("tfds:", "builtin:", ELSEWHERE)):
        return source
    return ELSEWHERE + pathlib.PurePath(source.split("://")[-1].partition("/")[2] if "://" in source else source).name


def without_private_paths(config: dict[str, Any]) -> dict[str, Any]:
    config = copy.deepcopy(config)
    config["data"].update(source=last_name(config["data"]["source"]), data_dir="")
    if "/" in config["data"].get("labels", ""):
        config["data"]["labels"] = last_name(config["data"]["labels"])
    config["evaluation"]["extractor_weights"] = ""
    if config["discriminator"].get("pretrained", REPOSITORY) not in ("", REPOSITORY):
        config["discriminator"]["pretrained"] = last_name(config["discriminator"]["pretrained"])
    config.update({name: last_name(config[name]) for name in ("branch_from", "finetune_from")})
    if "origin" in config:
        config["origin"]["code"] = [user_code.without_folder(source) for source in config["origin"]["code"]]
    return config
