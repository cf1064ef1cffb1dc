"""The folder of a discovery: its settings, the journals of its rounds, and the labels that it gives."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from foveal.core.classes import ANY_OBJECT, ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.settings import Count, Positive, Settings
from foveal.core.versions import decode_versioned
from foveal.engine.folder import RunFolder
from foveal.geometry.arrays import Ints
from foveal.geometry.masks import Rle, mask_array
from foveal.labelling.journal import Journal
from foveal.labels.dataset import Split
from foveal.labels.formats import coco

DISCOVERY_FORMAT = 2
"""Covers the folder's layout and the lines of its journals too."""
_Natural = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Entry(msgspec.Struct, omit_defaults=True):
    file: str
    """Below the images' folder, with forward slashes."""
    height: int = 0
    width: int = 0
    scores: list[float] = []
    masks: list[str] = []
    embeddings: bytes = msgspec.field(default=b"", name="looks")
    """(N, C) in float16, or nothing until they are needed."""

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


class DiscoveryOptions(Settings, frozen=True, kw_only=True):
    """The options that decide a discovery's result. One that was not given is None."""

    rounds: _Natural | None = None
    time: Positive | None = None
    epochs: Count | None = None
    backbone: str | None = None
    groups: Count | None = None
    seed: _Natural | None = None


class Plan(Settings, frozen=True, kw_only=True):
    format: int = DISCOVERY_FORMAT
    images: str
    """The source as the user named it, made absolute."""
    fingerprint: str
    decoding: Decoding
    rounds: int
    time: float
    """Seconds of training, over all rounds; 0 where there are `epochs` or no rounds."""
    epochs: int | None = None
    """Of each round."""
    backbone: str
    groups: int | None
    seed: int
    summary: dict[str, Any] | None = None
    """What came of it, once it has finished."""


class DiscoveryFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "discovery.json"
        self.labels = path / "labels.json"
        self.model = RunFolder(path).model("best")
        self.resume_command = f"foveal discover --resume {shlex.quote(str(path))}"

    def run(self, round: int) -> RunFolder:
        return RunFolder(self.path / "rounds" / str(round))

    def training_labels(self, round: int) -> Path:
        return self.path / "rounds" / f"train-{round}.json"

    def journal(self, name: int | str) -> Journal[Entry]:
        return Journal(self.path / "rounds" / f"found-{name}.jsonl", Entry)

    def write_plan(self, plan: Plan) -> None:
        write_atomically(self.plan, msgspec.json.format(msgspec.json.encode(plan)), durable=True)

    def read_plan(self) -> Plan:
        if not self.plan.is_file():
            raise InputError("holds no discovery", "Name a folder that `foveal discover --out` made.", self.path)
        return decode_versioned(self.plan.read_bytes(), Plan, DISCOVERY_FORMAT, self.plan, "Restore it.")


def write_labels(
    path: Path, entries: Sequence[Entry], class_map: ClassMap = ANY_OBJECT, classes: Ints | None = None
) -> None:
    """As COCO, with names relative to the images' folder. `classes` has an index for every object, in order."""
    names, sizes = [entry.file for entry in entries], [(entry.height, entry.width) for entry in entries]
    split = Split.from_instances(class_map, names, sizes, [entry.objects() for entry in entries])
    split = split if classes is None else replace(split, classes=classes)
    write_atomically(path, coco.encode(split, enumerate(names), {"description": "Model-labelled by foveal discover"}))
