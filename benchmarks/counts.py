"""What XLA's GPU compiler makes of each config's step: memory, launches, bytes and convolutions. No GPU is needed.

    make setup EXTRAS=cuda && .venv/bin/python -m benchmarks.counts [CONFIG ...] [--target=h100:8] [--set FIELD=VALUE]

It prints a row of docs/performance.md for each. These are counts, not times.
"""

import argparse
import pathlib

import jax

from circlegan_jax.config import load_settings
from circlegan_jax.training import counts
from circlegan_jax.training.dry_run import Plan, prepared_for
from circlegan_jax.training.targets import Accelerators

CONFIGS = ("cifar10", "imagenet128", "imagenet128_attention", "sagan_imagenet128", "sagan_deconv_imagenet64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--target", type=Accelerators.parse, default="h100")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help="override a config field")
    parser.add_argument("--out", type=pathlib.Path, help="a folder for the compiled programs' text")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    print("| config | launches | GB moved | convolutions, GFLOP | gradients outside cuDNN's routines | memory, GB |")
    for name in args.configs:
        plan = Plan.compile(*prepared_for(load_settings(name, args.set), args.target))
        found = counts.count(plan.hlo, plan.iterations)
        print(
            f"| `{name}` | {found.launches:,.0f} | {found.bytes_moved / 1e9:,.1f} "
            f"| {found.convolution_flops / 1e9:,.0f} | {found.missed_gradients:.0f} | {plan.peak_bytes / 1e9:.1f} |",
            flush=True,
        )
        if args.out:
            args.out.mkdir(parents=True, exist_ok=True)
            (args.out / f"{pathlib.PurePath(name).stem}.hlo").write_text(plan.hlo)


if __name__ == "__main__":
    main()
