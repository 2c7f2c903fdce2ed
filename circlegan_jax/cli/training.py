"""`circlegan train`. Each stage imports only what it needs, so that a slip is reported before JAX has loaded."""

import argparse
import pathlib
from typing import TYPE_CHECKING

from circlegan_jax import fields
from circlegan_jax.config_files import find_config, split_argument

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def default_workdir(config: str) -> str:
    """runs/NAME, or for a run's own config.json, that run."""
    name, argument = split_argument(config)
    if pathlib.PurePath(name).name == "config.json":
        return name.removesuffix("config.json") or "."
    return f"runs/{pathlib.PurePath(name).stem}" + (f"_{argument}" if argument else "")


def train(args: argparse.Namespace) -> None:
    find_config(args.config)
    fields.check_spelling(args.overrides)

    from circlegan_jax.config import load_config

    config, workdir = load_config(args.config, args.overrides), args.workdir or default_workdir(args.config)
    if args.dry_run or args.target or args.check_data:
        return _dry_run(args, config, workdir)

    from circlegan_jax.training import loop

    loop.train(config, workdir)


def _dry_run(args: argparse.Namespace, config: "ConfigDict", workdir: str) -> None:
    import jax

    from circlegan_jax import distributed, files
    from circlegan_jax.console import say
    from circlegan_jax.data.tfds_opening import Job
    from circlegan_jax.settings import Settings
    from circlegan_jax.training.dry_run import dry_run
    from circlegan_jax.training.targets import Accelerators

    target = Accelerators.parse(args.target) if args.target else None
    if target:
        jax.config.update("jax_platforms", "cpu")  # A real device may be in use, and is not needed.
    else:
        distributed.join()
    job = Job(files.resolve(workdir), count=args.processes) if args.check_data else None
    say(dry_run(Settings.from_dict(config.to_dict()), target, job, args.host_gb))
