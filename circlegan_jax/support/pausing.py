"""Lets long work that all of a job's processes do together be stopped between its batches."""

import contextvars
from collections.abc import Callable

ON_PAUSE: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar("on_pause", default=None)


def pause() -> None:
    """Every process must call this equally often. Whoever has set ON_PAUSE may raise from it."""
    if callback := ON_PAUSE.get():
        callback()
