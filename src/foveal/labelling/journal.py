"""Slow work on many images, kept as it is done so that a killed command loses none."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from foveal.core.errors import InputError, first_line
from foveal.core.files import writing


class _OfAnImage(Protocol):
    @property
    def file(self) -> str: ...


E = TypeVar("E", bound=_OfAnImage)


class Journal(Generic[E]):
    """A line of JSON for each image. `entries` has them by the image's name."""

    def __init__(self, path: Path, kind: type[E]) -> None:
        self.path = path
        self.entries = {entry.file: entry for entry in self._read(kind)}

    def add(self, entry: E) -> None:
        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                file.write(msgspec.json.encode(entry) + b"\n")
        self.entries[entry.file] = entry

    def _read(self, kind: type[E]) -> Iterator[E]:
        if not self.path.exists():
            return
        *lines, unfinished = self.path.read_bytes().split(b"\n")
        if unfinished:
            os.truncate(self.path, self.path.stat().st_size - len(unfinished))
        for number, line in enumerate(lines, 1):
            try:
                yield msgspec.json.decode(line, type=kind)
            except msgspec.DecodeError as error:
                remedy = "Delete it from that line on, and those images are done again."
                raise InputError(f"is damaged ({first_line(error)})", remedy, self.path, f"line {number}") from error
