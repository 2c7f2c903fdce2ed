"""Which changes a saved run can go on under."""

import dataclasses
import fnmatch
from typing import Any

from flax import traverse_util

from circlegan_jax.config import load_settings
from circlegan_jax.config.sections import Origin
from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.runs.loading import load
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support import files, hub
from circlegan_jax.support.config_files import find_config, shipped_name
from circlegan_jax.support.errors import UserError, listing

# These change nothing that a run learns. The data is compared by its content, not by the fields that say where it is.
INCIDENTAL = (
    *("*_every", "checkpoint_minutes", "keep_*", "steps_per_dispatch", "origin.*", "data.source", "data.data_dir"),
    *("data.labels", "data.label_column", "data.classes"),
)
HARMLESS = (
    *INCIDENTAL,
    "steps",
    "minutes",
    "*_from",
    "precision",
    "remat",
    "shard_optimizer",
    "data.split",
    "*.pretrained",
    "evaluation.*",
)
INTERVALS = ("sample_every", "checkpoint_every")  # A budget widens these.
FITTED = ("*.widths", "data.num_classes", "minutes", "evaluation.*")  # A run fills these in.
# These change the training, but not the shape of the state.
BRANCHABLE = (
    *("seed", "batch_size", "augment", "data.flip", "*.learning_rate", "*.beta?", "*.epsilon", "*.decay_share"),
    *("*_penalty", "*.average_decay", "*.batch_multiple", "*.updates", "*.dropout", "head.tau", "*weight"),
    *("loss.gamma", "regularisers.pull.*", "*.jitter", "head.hold"),
    "schedules.*",
)


def with_stored_defaults(asked: Settings, stored: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """What a run resumes under, and the fields that it keeps against `asked`.

    A field that the user has not set keeps the run's own value, whatever its shipped config now says.
    """
    run, told = Settings.from_dict(stored), told_fields(asked)
    own, given, name = _fields(run), _fields(asked), asked.origin.config
    for field in ("branch_from", "finetune_from"):
        places = {path if hub.is_address(path) else files.resolve(path) for path in (given[field], own[field])}
        if given[field] and not (own[field] and len(places) == 1):
            raise UserError(f"{field} cannot take effect, since this workdir already holds a run. Use a new --workdir.")
    same_method = all(own[field] == given[field] for field in ("head.name", "loss.name"))
    same_origin = bool(name) and (
        recipe_of(name, stored) == recipe_of(run.origin.config, stored) if run.origin.config else same_method
    )
    if not same_origin or any(told.get(field, own[field]) != own[field] for field in ("head.name", "loss.name")):
        # Whatever the config, retention shrinks only when that is asked for.
        kept = {
            field: own[field]
            for field in ("keep_last", "keep_older")
            if field not in told and own[field] > given[field]
        }
        return dataclasses.replace(asked, **kept), kept
    merged = Settings.from_dict(traverse_util.unflatten_dict(own | told, sep="."))
    differing = (field for field in own if field not in told and own[field] != given.get(field))
    return merged, {field: own[field] for field in differing if not among(field, FITTED)}


def is_timed(asked: Settings) -> bool:
    """Whether `minutes` sets the length, rather than `steps`. A run's own config.json holds what its budget picked."""
    told, named = told_fields(asked), asked.origin.overrides
    if {"minutes", "steps"} <= set(named) and asked.minutes:
        raise UserError("steps and minutes each set the run's length. Give only one.")
    by_steps = among("steps", named) or ("steps" in told and "minutes" not in told)
    return bool(asked.minutes) and ("minutes" in named or not by_steps)


def with_picks_of(stored: dict[str, Any], asked: Settings) -> Settings:
    """`asked`, with a run's own values of the fields that a budget picks, unless the user has set them."""
    told = told_fields(asked)
    fields = [field for field in ("scale", "batch_size", *INTERVALS) if field not in told] + ["steps"] * is_timed(asked)
    return dataclasses.replace(asked, **{field: stored[field] for field in fields})


def recipe_of(name: str, stored: dict[str, Any]) -> str:
    """The shipped config that `name` means for going on from a stored model: a plain `folder` follows its recipe."""
    if name != "folder":
        return name
    if (own := Origin(stored.get("origin", {}).get("config", "")).config).startswith("folder:"):
        return own
    if stored["discriminator"]["architecture"] == "features":
        return "folder:light" if stored["generator"]["architecture"] == "light" else name
    return "folder:r3gan" if stored["discriminator"]["architecture"] == "r3gan" else "folder:circlegan"


def config_to_resume(config: str, workdir: str, overrides: dict[str, str]) -> str:
    """`config`, or the recipe of the model that the command goes on from, whose own fields it may name."""
    if shipped_name(*find_config(config)) != "folder":
        return config
    if Workdir.at(workdir).kept_steps():
        return recipe_of("folder", Checkpoint.find(workdir).meta["config"])
    source = overrides.get("branch_from") or overrides.get("finetune_from")
    return recipe_of("folder", load(source).config) if source else config


def in_recipe_of(asked: Settings, stored: dict[str, Any]) -> Settings:
    """`asked`, with what the user has not set taken from the recipe of the model that it goes on from."""
    name, told = recipe_of(asked.origin.config, stored), told_fields(asked)
    if name == asked.origin.config or any(among(field, ("*.architecture",)) for field in told):
        return asked
    fields = _fields(load_settings(name))
    chosen = [field.partition(".")[0] for field in ("head.name", "loss.name") if field in told]
    kept = asked.to_dict()["regularisers"]
    removed = [part for part in load_settings(asked.origin.config).to_dict()["regularisers"] if part not in kept]
    replaced = (*(f"{section}.*" for section in chosen), *(f"regularisers.{part}.*" for part in removed))
    fields = {field: value for field, value in fields.items() if not among(field, replaced)}
    return Settings.from_dict(traverse_util.unflatten_dict(fields | told | {"origin.config": name}, sep="."))


def told_fields(settings: Settings) -> dict[str, Any]:
    """Those that the user has set: by name, or to something other than what the shipped config says."""
    shipped = _fields(load_settings(settings.origin.config) if settings.origin.config else Settings())
    named = (*settings.origin.overrides, "origin.*")
    return {
        field: value for field, value in _fields(settings).items() if value != shipped.get(field) or among(field, named)
    }


def _fields(settings: Settings) -> dict[str, Any]:
    """A regulariser with no fields stands as an empty section."""
    fields = settings.to_fields().items()
    return {
        name: {} if value is traverse_util.empty_node else value
        for name, value in fields
        if name not in ("regularisers", "schedules")
    }


def identity(dataset: Dataset) -> dict[str, Any]:
    return {
        name: getattr(dataset, name)
        for name in ("size", "digest", "detail", "origin", "split", "class_names", "class_counts")
    }


def changed_fields(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The fields that differ and matter. One that an older config lacks counts as its default."""
    was, now = (_fields(Settings.from_dict(config)) for config in (before, after))
    pairs = {name: (was.get(name), now.get(name)) for name in sorted(was | now) if not among(name, HARMLESS)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def check_continuation(checkpoint: Checkpoint, settings: Settings, dataset: Dataset, branching: bool) -> None:
    """Refuses settings or data that would make another run of this one, and shows the difference."""
    changed = changed_fields(checkpoint.meta["config"], settings.to_dict())
    changed = {name: values for name, values in changed.items() if not (branching and among(name, BRANCHABLE))}
    lines = [f"{name}: was {was!r}, now {now!r}" for name, (was, now) in changed.items()]
    data_lines = _data_differences(checkpoint.meta["data"], identity(dataset))
    if not lines + data_lines:
        return
    field = "branch_from" if not data_lines and all(among(name, BRANCHABLE) for name in changed) else "finetune_from"
    raise UserError(
        "\n  ".join([f"The run saved in {checkpoint.path} differs from this one:", *lines, *data_lines])
        + "\nUndo that to go on, or use a new --workdir: alone to start afresh, "
        + f"or with --config.{field}={checkpoint.path}"
    )


def among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _data_differences(saved: dict[str, Any], found: dict[str, Any]) -> list[str]:
    if saved["class_names"] != found["class_names"]:
        was, now = saved["class_names"], found["class_names"]
        gone, new = [name for name in was if name not in now], [name for name in now if name not in was]
        changes = [f"{title} {listing(names)}" for title, names in (("lost", gone), ("gained", new)) if names]
        return [f"class names: {'; '.join(changes) or 'in another order'}"]
    if saved["size"] != found["size"]:
        return [f"data: had {saved['size']:,} images, now {found['size']:,}"]
    if saved["detail"] != found["detail"]:
        return [f"data: had the detail of {saved['detail']} px, and now of {found['detail']} px"]
    return [] if saved["digest"] == found["digest"] else ["data: the images or their labels have changed"]
