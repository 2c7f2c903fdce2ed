"""Config files and command-line overrides. This is the only place that makes a ConfigDict."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from circlegan_jax.config.settings import Settings
from circlegan_jax.support import files, user_code
from circlegan_jax.support.config_files import find_config, shipped_name
from circlegan_jax.support.errors import UserError, check_known, listing

PARSING_THEMSELVES = ("data.classes", "data.image_size", "minutes")
# source, split, pixels, classes
DATA_SETS = {
    "cifar10": ("tfds:cifar10", "train", 32, 10),
    "cifar100": ("tfds:cifar100", "train", 32, 100),
    "stl10": ("tfds:stl10", "unlabelled", 48, 0),
    "tiny_imagenet": ("tiny-imagenet-200.zip", "train", 64, 200),
    "imagenet64": ("tfds:imagenet2012", "train", 64, 1000),
    "imagenet128": ("tfds:imagenet2012", "train", 128, 1000),
}


def default_config() -> ConfigDict:
    """Every field at its default: conditional CircleGAN, with no data."""
    return as_config(Settings())


def as_config(settings: Settings) -> ConfigDict:
    """The config that gives these settings."""
    return _config_dict(settings.to_dict())


def paper_config(data: str) -> ConfigDict:
    """The defaults, on one of the papers' data sets and under their scoring protocol."""
    if data not in DATA_SETS:
        raise UserError(f"The config's argument must be one of {listing(DATA_SETS)}, not {data!r}.")
    config = default_config()
    config.data.update(dict(zip(("source", "split", "image_size", "num_classes"), DATA_SETS[data], strict=True)))
    config.evaluation.update(weights="raw", class_shares="equal", classifier_schedule="published")
    return config


def with_feature_critics(config: ConfigDict) -> ConfigDict:
    """`config`, with the recipe of `folder`: FastGAN's G, which draws for codes, against critics on frozen features."""
    adam = {"beta1": 0.5, "beta2": 0.99, "decay_share": 0.5}
    config.update(batch_size=16, fake_labels="real", simultaneous=True)
    config.generator = {"architecture": "fastgan", "latent_size": 160, "learning_rate": 3e-3, **adam}
    config.generator.update(code_size=128, code_groups=256, code_spread=0.8, code_noise=0.75)
    config.discriminator = {"architecture": "features", "learning_rate": 2e-3, **adam}
    config.loss.generator_class_weight = 4.0
    config.regularisers = {"pull": {}}
    return overridden(config, {})


def load_config(name: files.PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A config to train with, as an ml_collections ConfigDict.

    `name` is a shipped config's name, a Python file with `get_config()`, or a run's config.json. `NAME:ARGUMENT`
    passes an argument to `get_config`. `overrides` sets dotted fields, as in `{"data.source": "~/photos"}`.
    """
    path, argument = find_config(name)
    stored = path.suffix == ".json"
    config = overridden(_config_dict(files.read_json(path)) if stored else _run_file(str(path), argument), {})
    if shipped := shipped_name(path, argument):
        config.origin.update(config=shipped, overrides=())
    elif stored:
        config.origin.overrides = ("*",)
    return overridden(config, overrides) if overrides else config


def load_settings(name: files.PathLike, assignments: Iterable[str] = ()) -> Settings:
    """A config with FIELD=VALUE assignments, checked and typed."""
    overrides = {}
    for assignment in assignments:
        field, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"Write FIELD=VALUE, not {assignment!r}.")
        overrides[field] = value
    return Settings.from_dict(load_config(name, overrides).to_dict())


def overridden(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A checked copy with dotted fields replaced. Text is read as the field's type."""
    values = config.to_dict()
    for field, value in overrides.items():  # These decide which other fields there are.
        section, *inner = field.split(".")
        if field in ("head.name", "loss.name") and value != values[section]["name"]:
            values[section] = {"name": value}
        elif field in ("generator.architecture", "discriminator.architecture"):
            values[section]["architecture"] = value
        elif section in ("regularisers", "schedules"):
            depth = 1 if section == "regularisers" else 3 if inner[:1] == ["regularisers"] else 2
            functools.reduce(lambda tree, key: tree.setdefault(key, {}), [section, *inner[:depth]], values)
    settings = Settings.from_dict(values)
    fields, changed = settings.to_fields(), as_config(settings)
    for field, value in overrides.items():
        check_known(field, fields)
        is_text = isinstance(value, str) and field not in PARSING_THEMSELVES
        changed.update_from_flattened_dict({field: _parse(value, fields[field]) if is_text else value})
    changed.origin.overrides = tuple(sorted({*changed.origin.overrides, *overrides}))
    return as_config(Settings.from_dict(changed.to_dict()))


def _config_dict(values: dict[str, Any]) -> ConfigDict:
    return ConfigDict(values, type_safe=False)  # Settings checks the types, with messages that name the field.


def _run_file(path: str, argument: str) -> ConfigDict:
    get_config = getattr(user_code.run_file(path), "get_config", None)
    if get_config is None:
        raise UserError(f"{path} must define get_config().")
    if argument and not inspect.signature(get_config).parameters:
        raise UserError(f"{path} takes no argument, and was given {argument!r}.")
    try:
        config = get_config(argument) if argument else get_config()
    except UserError:
        raise
    except Exception as error:  # The file is the user's own code.
        raise user_code.mistake_in(path, error) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {path} must return the config, not {config!r}.")
    return config


def _parse(text: str, like: Any) -> Any:
    """Text that does not parse is kept, for Settings to refuse by name."""
    if isinstance(like, str):
        return text
    if isinstance(like, tuple):
        return tuple(_parse(item.strip(), None) for item in text.strip("()[] ").split(",") if item.strip())
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text.capitalize() if isinstance(like, bool) else text)
        return int(value) if type(like) is int and isinstance(value, float) and value.is_integer() else value
    return text
