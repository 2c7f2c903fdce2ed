"""Messages and progress bars. Of several processes, only the first shows them."""

import sys
from collections.abc import Iterable
from typing import Any

import jax
from tqdm import tqdm


def say(message: str) -> None:
    if jax.process_index() == 0:
        tqdm.write(message)
        sys.stdout.flush()


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 20  # A log file keeps every redraw.
    return tqdm(items, title, disable=jax.process_index() > 0, mininterval=interval, dynamic_ncols=True, **options)
