"""`circlegan train`."""

import argparse
import pathlib

from circlegan_jax import distributed
from circlegan_jax.config import load_config, split_argument
from circlegan_jax.console import say
from circlegan_jax.settings import Settings
from circlegan_jax.training import loop, overview


def default_workdir(config: str) -> str:
    """runs/NAME, or for a run's own config.json, that run."""
    name, argument = split_argument(config)
    if pathlib.PurePath(name).name == "config.json":
        return name.removesuffix("config.json") or "."
    return f"runs/{pathlib.PurePath(name).stem}" + (f"_{argument}" if argument else "")


def train(args: argparse.Namespace) -> None:
    config = load_config(args.config, args.overrides)
    if args.dry_run:
        distributed.join()
        say(overview.dry_run(Settings.from_dict(config.to_dict())))
    else:
        loop.train(config, args.workdir or default_workdir(args.config))
