"""Config files and command-line overrides. This is the only place that makes a ConfigDict."""

import ast
import contextlib
import inspect
import runpy
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from circlegan_jax import files
from circlegan_jax.config_files import find_config
from circlegan_jax.errors import UserError, listing
from circlegan_jax.fields import check_known
from circlegan_jax.settings import METHOD_SECTIONS, Settings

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
    return _config_dict(settings.to_dict())


def paper_config(data: str) -> ConfigDict:
    """The defaults, on one of the papers' data sets and under their scoring protocol."""
    if data not in DATA_SETS:
        raise UserError(f"The config's argument must be one of {listing(DATA_SETS)}, not {data!r}.")
    config = default_config()
    config.data.update(dict(zip(("source", "split", "image_size", "num_classes"), DATA_SETS[data], strict=True)))
    config.evaluation.weights = "raw"
    return config


def load_config(name: files.PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A shipped config by name, a Python file, or a run's config.json, with `{"data.source": ...}` overrides."""
    path, argument = find_config(name)
    config = _config_dict(files.read_json(path)) if path.suffix == ".json" else _run_file(str(path), argument)
    return overridden(config, overrides or {})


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
    for section in METHOD_SECTIONS:  # Another head or loss has other fields.
        if (name := overrides.get(f"{section}.name")) not in (None, values[section]["name"]):
            values[section] = {"name": name}
    flat = traverse_util.flatten_dict(Settings.from_dict(values).to_dict(), sep=".")
    for field, value in overrides.items():
        check_known(field, flat)
        flat[field] = _parse(value, like=flat[field]) if isinstance(value, str) else value
    return as_config(Settings.from_dict(traverse_util.unflatten_dict(flat, sep=".")))


def _config_dict(values: dict[str, Any]) -> ConfigDict:
    return ConfigDict(values, type_safe=False)  # Settings checks the types, with messages that name the field.


def _run_file(path: str, argument: str) -> ConfigDict:
    try:
        get_config = runpy.run_path(path).get("get_config")
        if get_config is None:
            raise UserError(f"{path} must define get_config().")
        if argument and not inspect.signature(get_config).parameters:
            raise UserError(f"{path} takes no argument, and was given {argument!r}.")
        config = get_config(argument) if argument else get_config()
    except UserError:
        raise
    except Exception as error:  # The file is the user's own code.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{place}: {type(error).__name__}: {error}") from error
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
