"""How a program ends: with a few plain lines for a fault that the user can mend, and a status for its launcher."""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator

from circlegan_jax.support.errors import Passing, Stopped, UserError


@contextlib.contextmanager
def exiting_plainly() -> Iterator[None]:
    sys.unraisablehook = lambda _: None  # After one read of a damaged checkpoint fails, its siblings print tracebacks.
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs hundreds of lines about an error that it raises.
    # xpk restarts a job that exits with 42, and gives up on one that exits with 1.
    worth_a_restart = 42 if os.environ.get("CIRCLEGAN_DISTRIBUTED") == "1" else 1
    try:
        yield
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
