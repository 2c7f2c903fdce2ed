"""`circlegan prepare` and `circlegan download`."""

import argparse
import shlex

from circlegan_jax.data import sources
from circlegan_jax.data.images import Target


def prepare(args: argparse.Namespace) -> None:
    summary = sources.prepare(
        args.source, args.out, Target(args.image_size, args.channels), args.split or "train", args.data_dir or ""
    )
    print(f"Prepared {summary}\nTrain on it with {shlex.quote(f'--config.data.source={args.out}')}")


def download(args: argparse.Namespace) -> None:
    from circlegan_jax.data import tfds  # TFDS takes a second to import.

    tfds.download(args.source.removeprefix("tfds:"), args.data_dir or "", args.manual_dir or "")
    print(f"{args.source} is ready in {tfds.root_folder(args.data_dir or '')}.")
