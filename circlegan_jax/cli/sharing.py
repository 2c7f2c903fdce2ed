"""`circlegan export` and `circlegan report`."""

import argparse

import jax

from circlegan_jax import exports, mesh
from circlegan_jax.loading import load
from circlegan_jax.report import write_report
from circlegan_jax.training.checkpoints import Checkpoint


def export(args: argparse.Namespace) -> None:
    model = load(args.workdir, args.step, args.weights)
    discriminator = Checkpoint.find(args.workdir, args.step).discriminator() if args.discriminator else None
    exports.write_export(model, args.out, discriminator)
    print(f"Exported the {model.weights} weights of step {model.step:,} to {args.out}")


def report(args: argparse.Namespace) -> None:
    jax.config.update("jax_platforms", "cpu")  # The run may be holding the accelerator.
    mesh.use_compilation_cache()
    print(f"Wrote {write_report(args.workdir)}")
