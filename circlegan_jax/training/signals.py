"""Turns SIGTERM, Ctrl-C and a closed terminal into a request to stop, which all processes see at the same step."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils

from circlegan_jax.support import pausing


class _NothingToSave(BaseException):
    """A signal came while there was nothing to save."""


class StopRequests:
    def __init__(self) -> None:
        self.received, self.asked = 0, 0  # the signal's number, and how often the processes have conferred
        self.distributed, self.nothing_to_save = jax.distributed.is_initialized(), False
        self.resources = contextlib.ExitStack()

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is not threading.main_thread():
            return self
        # JAX's distributed runtime has its own SIGTERM handler, which agrees on a step. Ours would displace it.
        numbers = [signal.SIGINT] if self.distributed else [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, the run is meant to go on.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            self.resources.callback(signal.signal, number, signal.signal(number, self._handle))
        # Python runs a handler only once the step has returned, but it writes to this socket at once.
        reader, writer = socket.socketpair()
        self.resources.enter_context(writer).setblocking(False)
        self.resources.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        threading.Thread(target=_acknowledge, args=(reader, numbers), daemon=True).start()
        return self

    def __exit__(self, kind: Any, *_: Any) -> bool:
        self.resources.close()
        return kind is _NothingToSave

    def due(self) -> bool:
        """Whether to stop here. Every process must ask equally often."""
        self.asked += 1
        if not self.distributed:
            return bool(self.received)
        agreed = multihost_utils.reached_preemption_sync_point(self.asked)
        if agreed:
            self.received = self.received or signal.SIGTERM
        return agreed

    def request(self) -> None:
        """Stops the run as SIGTERM would."""
        self._handle(signal.SIGTERM, None)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work on a saved state. A signal before or during it leaves the enclosing `with`."""

        def leave_if_due() -> None:
            if self.due():
                raise _NothingToSave

        self.nothing_to_save, token = not self.distributed, pausing.ON_PAUSE.set(leave_if_due)
        try:
            leave_if_due()
            yield
        finally:
            self.nothing_to_save = False
            pausing.ON_PAUSE.reset(token)

    def _handle(self, number: int, _: Any) -> None:
        self.received = number
        if self.nothing_to_save:
            raise _NothingToSave
        if self.distributed:
            os.kill(os.getpid(), signal.SIGTERM)


def _acknowledge(reader: socket.socket, numbers: list[signal.Signals]) -> None:
    with reader, contextlib.suppress(OSError):
        while arrived := reader.recv(1):
            if arrived[0] in numbers:
                os.write(2, b"\nStopping, once this step is done and saved.\n")
