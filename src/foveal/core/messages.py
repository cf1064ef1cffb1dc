"""Notes and warnings. They reach standard error through the `foveal` logger, which programs may reconfigure."""

import logging
import re
import sys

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


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """'1 image', '2,804 boxes'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
