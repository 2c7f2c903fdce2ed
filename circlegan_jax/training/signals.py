"""Turns SIGTERM and Ctrl-C into a request to stop, which all processes see at the same step."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils


class _NothingToSave(BaseException):
    """A signal came while there was nothing to save."""


class StopRequests:
    def __init__(self) -> None:
        self.received = 0  # the signal's number
        self.distributed, self.nothing_to_save = jax.distributed.is_initialized(), False

    def __enter__(self) -> "StopRequests":
        # JAX's distributed runtime has its own SIGTERM handler, which agrees on a step. Ours would displace it.
        numbers = [signal.SIGINT] if self.distributed else [signal.SIGINT, signal.SIGTERM]
        in_main_thread = threading.current_thread() is threading.main_thread()
        self.previous = {number: signal.signal(number, self._handle) for number in numbers if in_main_thread}
        return self

    def __exit__(self, kind: Any, *_: Any) -> bool:
        for number, handler in self.previous.items():
            signal.signal(number, handler)
        return kind is _NothingToSave

    def at(self, dispatch: int) -> bool:
        """Whether to stop here. Every process must ask after every dispatch, and count them one by one."""
        if not self.distributed:
            return bool(self.received)
        agreed = multihost_utils.reached_preemption_sync_point(dispatch)
        if agreed:
            self.received = self.received or signal.SIGTERM
        return agreed

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work on a saved state. A signal there leaves the enclosing `with`, unless others share the work."""
        self.nothing_to_save = not self.distributed
        try:
            yield
        finally:
            self.nothing_to_save = False

    def _handle(self, number: int, _: Any) -> None:
        self.received = number
        if self.nothing_to_save:
            raise _NothingToSave
        if self.distributed:
            os.kill(os.getpid(), signal.SIGTERM)
