"""From what a study was asked to the list of its arms. An arm is one row of its table, and has a run for each seed."""

import dataclasses
import itertools
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from circlegan_jax.config import load_config, overridden
from circlegan_jax.config.settings import Settings
from circlegan_jax.runs.resuming import is_timed
from circlegan_jax.studies.tables import TABLES, Row
from circlegan_jax.support import files
from circlegan_jax.support.config_files import split_argument
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

Configs = Sequence[files.PathLike] | Mapping[str, ConfigDict]
MOST_ARMS = 500


@dataclasses.dataclass(frozen=True)
class Arm:
    name: str  # of its config, or of its row in a paper
    varied: dict[str, str]
    config: dict[str, Any]
    paper: Row | None = None

    @property
    def title(self) -> str:
        return ", ".join([self.name, *(f"{field}={value}" for field, value in self.varied.items())])

    @property
    def folder(self) -> str:
        """Readable, and with a digest, since two titles may differ only in letters that a file's name cannot hold."""
        words = re.findall(r"[A-Za-z0-9]+", " ".join([self.name, *self.varied.values()]))
        return f"{'_'.join(words)[:60]}-{digest_of(self.title)[:6]}"

    @property
    def settings(self) -> Settings:
        return Settings.from_dict(self.config)


@dataclasses.dataclass(frozen=True)
class Plan:
    arms: list[Arm]
    seeds: int
    equal_compute: bool
    search_rates: bool
    reference: str  # empty for each arm's own data

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Plan":
        arms = [Arm(**arm | {"paper": arm["paper"] and Row(**arm["paper"])}) for arm in values["arms"]]
        return dataclasses.replace(cls(**values), arms=arms)

    def check(self) -> None:
        if self.equal_compute and (timed := [arm.title for arm in self.arms if is_timed(arm.settings)]):
            raise UserError(f"equal_compute sets each run's steps, but {listing(timed)} has a time budget. Give steps.")


def arms_of(
    configs: Configs, table: str | None, overrides: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]
) -> list[Arm]:
    """Each row of the paper's table and each config, under each combination of the varied fields."""
    entries = _entries(configs, table, overrides)
    if both := [field for names in vary for field in names.split("+") if field in overrides]:
        raise UserError(f"{listing(both)} is both set and varied. Give only one.")
    if "seed" in vary:
        raise UserError("Give --seeds in place of varying seed.")
    if not 0 < len(entries) * len(combinations := list(itertools.product(*vary.values()))) <= MOST_ARMS:
        raise UserError(f"A study compares from 1 to {MOST_ARMS} things. Name some configs, or a --table.")

    judging, arms = _shared_evaluation([config for _, config, _ in entries]), []
    for (name, config, paper), values in itertools.product(entries, combinations):
        fields = {field: value for names, value in zip(vary, values, strict=True) for field in names.split("+")}
        try:
            settings = Settings.from_dict(overridden(config, judging | fields).to_dict())
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        arms.append(Arm(name, dict(zip(vary, map(str, values), strict=True)), settings.to_dict(), paper))
    titles = [arm.title for arm in arms]
    if twice := sorted({title for title in titles if titles.count(title) > 1}):
        raise UserError(f"The study names {listing(twice)} twice.")
    return arms


def _entries(
    configs: Configs, table: str | None, overrides: Mapping[str, Any]
) -> list[tuple[str, ConfigDict, Row | None]]:
    if table and table not in TABLES:
        raise UserError(f"--table must be one of {listing(TABLES)}, not {table!r}.")
    rows = TABLES[table] if table else []
    metrics = tuple(dict.fromkeys(["fid", *(name for row in rows for name in row.published)]))
    entries: list[tuple[str, ConfigDict, Row | None]] = [
        (row.title, load_config(row.config, {"evaluation.metrics": metrics} | row.fields), row) for row in rows
    ]
    if isinstance(configs, Mapping):
        entries += [(name, config, None) for name, config in configs.items()]
    else:
        short = [_short_name(str(path)) for path in configs]
        names = [name if short.count(name) == 1 else str(path) for name, path in zip(short, configs, strict=True)]
        entries += [(name, load_config(path), None) for name, path in zip(names, configs, strict=True)]
    for index, (name, config, row) in enumerate(entries):
        try:
            entries[index] = name, overridden(config, overrides), row
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    return entries


def _short_name(config: str) -> str:
    path, argument = split_argument(config)
    return f"{pathlib.PurePath(path).stem}:{argument}".removesuffix(":")


def _shared_evaluation(configs: list[ConfigDict]) -> dict[str, Any]:
    """One protocol for all: the first config's, or that of the first whose D has learnt from ImageNet.

    Such a D would flatter Inception's scores. Each config keeps its own choice of raw or averaged weights.
    """
    every = [Settings.from_dict(config.to_dict()) for config in configs]
    chosen = next((one for one in every if one.discriminator.network.pretrained_on_imagenet), every[0])
    evaluation = dataclasses.asdict(chosen.fitted(max(chosen.data.num_classes, 2)).evaluation)
    del evaluation["weights"]
    return traverse_util.flatten_dict({"evaluation": evaluation}, sep=".")
