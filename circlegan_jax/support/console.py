"""Messages and progress bars. Of several processes, only the first shows those about shared work."""

import contextlib
import pathlib
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

TIMED_SECONDS = 3
UNITS = ((86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds"))


def _is_first_process() -> bool:
    import jax  # Preparing data shows bars too, and has no other use for JAX.

    return jax.process_index() == 0


def program() -> str:
    """How to call this program from the user's shell, whether or not its environment is active."""
    script = pathlib.Path(sys.executable).with_name("circlegan")
    if shutil.which("circlegan") == str(script):
        return "circlegan"
    here = pathlib.Path.cwd()
    if script.exists():
        return shlex.quote(str(script.relative_to(here) if script.is_relative_to(here) else script))
    return shlex.join([sys.executable, "-m", "circlegan_jax"])


class _Unfailing:
    """A stream for messages. A closed terminal or pipe, or a letter that it lacks, must never stop the work."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        with contextlib.suppress(OSError):
            self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self.stream.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def __eq__(self, other: object) -> bool:  # tqdm clears its bars only around writes to the standard streams.
        return self.stream == getattr(other, "stream", other)


def say(message: str) -> None:
    if _is_first_process():
        tqdm.write(message, _Unfailing(sys.stdout))


def own_progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """Of work that this process does alone."""
    interval = 0.2 if sys.stderr.isatty() else 20  # A log file keeps every redraw.
    return tqdm(items, title, file=_Unfailing(sys.stderr), mininterval=interval, dynamic_ncols=True, **options)


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    return own_progress(items, title, disable=not _is_first_process(), **options)


def duration(seconds: float) -> str:
    """In round words, such as "about 3 hours"."""
    size, unit = next((pair for pair in UNITS if seconds >= 2 * pair[0]), UNITS[-1])
    return f"about {max(round(seconds / size), 2):,} {unit}"


class Forecast:
    """Says once, a few seconds into long work, how long it will take. The first part may compile, and is not timed."""

    def __init__(self, title: str, parts: int, least_seconds: float = 60) -> None:
        self.title, self.parts, self.least_seconds = title, parts, least_seconds
        self.done, self.began, self.settled = 0, 0.0, False

    def tick(self, pending: Any = None) -> None:
        """After each part. Until it has spoken, it waits for the `pending` array, which a device may still owe."""
        if self.settled:
            return
        if pending is not None:
            pending.block_until_ready()
        self.done, self.began = self.done + 1, self.began or time.monotonic()
        if (spent := time.monotonic() - self.began) > TIMED_SECONDS:
            self.settled = True
            if (left := spent / (self.done - 1) * (self.parts - self.done)) >= self.least_seconds:
                say(f"{self.title} will take {duration(left)}.")


def forecasting(items: Iterable[Any], title: str, total: int, unit: str = "batch") -> Iterator[Any]:
    """`items`, with a bar and a Forecast."""
    forecast = Forecast(title, total)
    for item in progress(items, title, total=total, unit=unit, delay=1):
        yield item
        forecast.tick()
