"""The command line. Parsing imports nothing heavy, so `--help` and a mistyped flag answer at once."""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from circlegan_jax.cli.parser import parse
from circlegan_jax.support.errors import Passing, Stopped, UserError, naming_memory_limits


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
    sys.unraisablehook = lambda _: None  # After one read of a damaged checkpoint fails, its siblings print tracebacks.
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs hundreds of lines about an error that it raises.
    # xpk restarts a job that exits with 42, and gives up on one that exits with 1.
    worth_a_restart = 42 if os.environ.get("CIRCLEGAN_DISTRIBUTED") == "1" else 1
    try:
        run(sys.argv[1:])
    except Stopped as stopped:
        sys.exit(128 + stopped.signal)
    except (Passing, OSError) as error:
        _fail(f"Error: {error}", worth_a_restart)
    except UserError as error:
        _fail(f"Error: {error}", 1)
    except ModuleNotFoundError as error:
        _fail(f"Error: {error}. Run `make setup` in the checkout, then use .venv/bin/python or .venv/bin/circlegan.", 1)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except Exception:
        _fail(traceback.format_exc(), worth_a_restart)
    finally:
        _flush()


def _flush() -> None:
    """Python would try again as it exits, and let a closed pipe change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str, status: int) -> None:
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)
    if (jax := sys.modules.get("jax")) and hasattr(jax, "distributed") and jax.distributed.is_initialized():
        _flush()
        os._exit(status)  # A normal exit would wait for the other processes, which are waiting for this one.
    sys.exit(status)
