"""Turns SIGTERM and Ctrl-C into a request to stop, which all processes see at the same step."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], int]]:
    """Gives a function to call once per step. It returns the number of the signal to stop for, or 0."""
    received: list[int] = []
    distributed = jax.distributed.is_initialized()

    def handle(number: int, _: Any) -> None:
        received.append(number)
        if distributed:
            os.kill(os.getpid(), signal.SIGTERM)

    def requested(step: int) -> int:
        if distributed:
            return (received or [signal.SIGTERM])[0] if multihost_utils.reached_preemption_sync_point(step) else 0
        return received[0] if received else 0

    # JAX's distributed runtime has its own SIGTERM handler, which agrees on a step. Ours would displace it.
    numbers = [signal.SIGINT] if distributed else [signal.SIGINT, signal.SIGTERM]
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if in_main_thread}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
