"""Notes and warnings. They reach standard error through the `foveal` logger, which programs may reconfigure."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_LOG_SECONDS = 15.0
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with terminal control codes and undecodable bytes spelt out."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up on each call: a live progress bar replaces sys.stderr to keep lines above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


logger = logging.getLogger("foveal")
logger.addHandler(_StandardError())
logger.setLevel(logging.INFO)
logger.propagate = False


def note(text: str) -> None:
    logger.info(text)


def warn(text: str) -> None:
    logger.warning(text)


@contextmanager
def quietly() -> Iterator[None]:
    """With no notes or warnings, for work that is done a second time."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """'1 image', '2,804 boxes'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """'45s', '3m 05s', '2h 10m'."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02d}m"
    return f"{minutes}m {rest:02d}s" if minutes else f"{rest}s"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{1 if seconds < 0.01 else 0}f} ms"


def progress_of(items: Sequence[T], doing: str, log: bool = False) -> Iterable[T]:
    """The items, with a progress bar on standard error if that is a terminal. In a log, `log` asks for lines."""
    if not sys.stderr.isatty():
        yield from _logged(items, doing) if log else items
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, description=doing)


def _logged(items: Sequence[T], doing: str) -> Iterable[T]:
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - logged >= _LOG_SECONDS:
            logged, left = now, (now - started) / done * (len(items) - done)
            note(f"{doing}: {done:,} of {len(items):,}, {duration(left)} left")
