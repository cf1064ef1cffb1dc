"""Failures that a user can act on. The command prints them without a traceback."""

import difflib
import re
from collections.abc import Iterable
from os import PathLike

_ADDRESS = re.compile(
    r"\b(?=(\w+))(?:(?:rt[sm]ps?|https?):[/\\]+(?:.*@|\S*[?=])|rt[sm]ps?:[/\\]+[^\s/\\]+[/\\])\S*", re.IGNORECASE
)


class FovealError(Exception):
    """Work could not go on. The message names the file, the cause and the remedy."""

    exit_status = 1

    def __init__(
        self, cause: str, remedy: str = "", file: str | PathLike[str] | None = None, place: str | None = None
    ) -> None:
        # A stream's address that is given in the wrong place, such as MODEL's, is quoted like any other mistake.
        cause = without_secrets(cause)
        file = without_secrets(str(file)) if _ADDRESS.search(str(file)) else file
        super().__init__(cause, remedy, file, place)
        self.cause, self.remedy, self.file, self.place = cause, remedy, file, place

    def __str__(self) -> str:
        where = ", ".join(str(part) for part in (self.file, self.place) if part is not None)
        message = f"{where}: {self.cause}" if where else self.cause
        return f"{message.rstrip('.')}. {self.remedy}".rstrip()


class InputError(FovealError):
    """The user's files or options are wrong."""

    exit_status = 2


def without_secrets(text: str) -> str:
    """With each address that may hold a password or a token blanked out, also where `Path` has changed its slashes."""
    return _ADDRESS.sub(r"\1://...", text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a word that is not among the choices: the nearest one, or else all of them."""
    known = list(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def install_extra(extra: str) -> str:
    """A remedy for an optional library that is missing."""
    return f"In Foveal's folder, run: pip install -e '.[{extra}]'"


def first_few(items: Iterable[object], shown: int = 5) -> str:
    """'a, b, c and 12 more'."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - shown:,} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + rest


def first_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
