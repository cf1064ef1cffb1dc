"""One round's labels, a line for each image, kept as they are made so that a killed run loses none."""

import os
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np

from foveal.core.errors import InputError, first_line
from foveal.core.files import writing
from foveal.core.instances import Instances
from foveal.geometry.masks import Rle, mask_array


class Entry(msgspec.Struct, omit_defaults=True):
    file: str
    """Below the images' folder, with forward slashes."""
    height: int = 0
    width: int = 0
    scores: list[float] = []
    masks: list[str] = []
    embeddings: bytes = msgspec.field(default=b"", name="looks")
    """(N, C) in float16, in the last round."""

    @classmethod
    def of(cls, file: str, height: int, width: int, objects: Instances) -> "Entry":
        assert objects.masks is not None
        embeddings = b"" if objects.embeddings is None else objects.embeddings.astype("<f2").tobytes()
        scores = objects.confidence.astype(float).round(5).tolist()
        return cls(file, height, width, scores, [mask.counts for mask in objects.masks], embeddings)

    def scoring_at_least(self, least: float) -> "Entry":
        """Without the other masks, and without embeddings."""
        kept = [score >= least for score in self.scores]
        scores, masks = list(compress(self.scores, kept)), list(compress(self.masks, kept))
        return Entry(self.file, self.height, self.width, scores, masks)

    def objects(self) -> Instances:
        masks = [Rle(self.height, self.width, counts) for counts in self.masks]
        boxes, classes = np.array([mask.box() for mask in masks]), np.zeros(len(masks), np.int64)
        embeddings = np.frombuffer(self.embeddings, "<f2").reshape(len(masks), -1) if self.embeddings else None
        return Instances(boxes, classes, np.array(self.scores), mask_array(masks), embeddings=embeddings)


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = {entry.file: entry for entry in self._read()}

    def add(self, entry: Entry) -> None:
        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                file.write(msgspec.json.encode(entry) + b"\n")
        self.entries[entry.file] = entry

    def _read(self) -> Iterator[Entry]:
        if not self.path.exists():
            return
        *lines, unfinished = self.path.read_bytes().split(b"\n")
        if unfinished:
            os.truncate(self.path, self.path.stat().st_size - len(unfinished))
        for number, line in enumerate(lines, 1):
            try:
                yield msgspec.json.decode(line, type=Entry)
            except msgspec.DecodeError as error:
                remedy = "Delete it from that line on, and those images are done again."
                raise InputError(f"is damaged ({first_line(error)})", remedy, self.path, f"line {number}") from error
