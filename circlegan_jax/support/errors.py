"""The exceptions that users are meant to read."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterable, Iterator


class UserError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy, and is shown with no traceback."""


class Diverged(UserError):
    """Training turned non-finite."""


class Damaged(UserError):
    """A file that we wrote no longer holds what we wrote."""


class Passing(UserError):
    """A failure that the same command may not meet again, such as a save that timed out."""


class Stopped(BaseException):
    """Training saved and stopped on a signal. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, step: int, signal: int) -> None:
        super().__init__(f"Stopped by signal {signal}, with step {step:,} saved.")
        self.step, self.signal = step, signal


@contextlib.contextmanager
def naming_memory_limits(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:  # JAX raises either, depending on how a call was dispatched.
        if isinstance(error, UserError) or not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise UserError(f"The device ran out of memory: {str(error).splitlines()[0][:200]}\n{remedy}") from error


def first_line(error: Exception) -> str:
    line, _, _ = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {line[:400]}"


def listing(items: Iterable[object], limit: int = 20) -> str:
    """`a, b, c`, cut short after `limit` items."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the valid names nearest to a mistyped one. May be empty."""
    near = difflib.get_close_matches(typed, list(valid), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def check_known(field: str, known: Collection[str]) -> None:
    """Refuses a dotted config field that is not among `known`."""
    if field not in known:
        inside = [name for name in known if name.startswith(f"{field}.")]
        hint = f" Set one of {listing(inside)}." if inside else suggestion(field, known)
        raise UserError(f"The config has no field {field}.{hint}")
