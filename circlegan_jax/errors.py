"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy, and is shown with no traceback."""


def listing(items: Iterable[object], limit: int = 20) -> str:
    """`a, b, c`, cut short after `limit` items."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the valid names nearest to a mistyped one. May be empty."""
    near = difflib.get_close_matches(typed, list(valid), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(near)}?" if near else ""
