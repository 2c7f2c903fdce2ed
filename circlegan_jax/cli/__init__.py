"""The command line. Parsing imports nothing heavy, so `--help` and a mistyped flag answer at once."""

import sys
from collections.abc import Sequence

from circlegan_jax.cli.parser import parse
from circlegan_jax.support.errors import naming_memory_limits
from circlegan_jax.support.exiting import exiting_plainly


def run(arguments: Sequence[str]) -> None:
    flags = {name: value for name, value in vars(parse(arguments)).items() if value is not None}
    command, code = flags.pop("command"), flags.pop("code", [])

    from circlegan_jax.cli import commands, spelling

    if command == "train":
        spelling.check(flags["config"], flags["overrides"], bool(code))
    for path in code:
        from circlegan_jax.support.user_code import run_file

        run_file(path)
    with naming_memory_limits("Lower --batch_size, free the device, or use the CPU with JAX_PLATFORMS=cpu."):
        getattr(commands, command)(**flags)


def main() -> None:
    with exiting_plainly():
        run(sys.argv[1:])
