"""`circlegan export` and `circlegan report`."""

import argparse

import jax

from circlegan_jax import exports, runtime
from circlegan_jax.checkpoints import Checkpoint
from circlegan_jax.loading import load
from circlegan_jax.report import write_report


def export(args: argparse.Namespace) -> None:
    model = load(args.workdir, args.step, args.weights)
    discriminator = None
    if args.discriminator:  # By G's step, since a live run may have saved another by now.
        discriminator = Checkpoint.find(args.workdir, model.step).discriminator()
    exports.write_export(model, args.out, discriminator)
    print(f"Exported the {model.weights} weights of step {model.step:,} to {args.out}")


def report(args: argparse.Namespace) -> None:
    jax.config.update("jax_platforms", "cpu")  # The run may be holding the accelerator.
    runtime.use_compilation_cache()
    print(f"Wrote {write_report(args.workdir)}")
