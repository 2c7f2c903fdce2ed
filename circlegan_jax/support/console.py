"""Messages and progress bars. Of several processes, only the first shows those about shared work."""

import contextlib
import pathlib
import shlex
import shutil
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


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
