"""The folder that a writer fills: safe file names, copies of the images, and a count of what is lost."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from foveal.geometry import Geometry
from foveal.labels.dataset import Split
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.folder import folded, stem_of, suffix_of
from foveal.labels.sequences import VideoSequence
from foveal.media.images import IMAGE_SUFFIXES

_NOT_IN_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*\x7f-\x9f\u2028\u2029\ud800-\udfff]|^[. ]|[. ]$')
_RESERVED_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|classes|labels|notes|gt|det|readme|licen[sc]e)$")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, kw_only=True)
class Holds:
    """What a format has a place for, beyond boxes and class names."""

    geometries: tuple[Geometry, ...] = ()
    one_geometry: bool = False
    """Whether a set can have only one of them."""
    skeleton: tuple[str, ...] = ()
    """The fields of a `Skeleton`, beyond its names."""
    crowds: bool = False
    scores: bool = False
    tracks: bool = False
    sequences: bool = False
    class_ids: bool = False
    unused_classes: bool = False
    unlabelled_classes: bool = False


@dataclass
class Output:
    folder: Path
    findings: list[Finding] = field(default_factory=list)
    losses: Counter[str] = field(default_factory=Counter)
    """By a description with a `{}` for the number."""
    _taken: dict[str, set[str]] = field(default_factory=dict)

    def put(self, relative: str, content: str | bytes) -> None:
        self._place(relative).write_bytes(content.encode() if isinstance(content, str) else content)

    def put_xml(self, relative: str, root: ElementTree.Element) -> None:
        ElementTree.indent(root)
        text, replaced = _NOT_IN_XML.subn("\ufffd", ElementTree.tostring(root, encoding="unicode"))
        self.losses["control characters in names, replaced: {}"] += replaced
        self.put(relative, f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n')

    def put_image(self, split: Split, index: int, relative: str) -> None:
        """A copy, byte for byte."""
        if os.path.isfile(source := split.path(index)):  # noqa: PTH113 (never raises)
            shutil.copyfile(source, self._place(relative))

    def put_images(self, split: Split, folder: str) -> Iterator[tuple[int, str]]:
        """Copies each image under a name whose stem is unique in `folder`, and yields its index and that name."""
        # Importers want the folder even if every image is missing.
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for index in range(len(split)):
            given = split.path(index).name
            stem = stem_of(given) if suffix_of(given) in IMAGE_SUFFIXES else given
            suffix = given[len(stem) :]
            if split.sequence_indices is not None and len(split.sequences) > 1:
                stem = f"{split.sequences[split.sequence_indices[index]].name}-{stem}"
            name = self.free_name(stem, folder) + suffix
            self.put_image(split, index, f"{folder}/{name}")
            yield index, name

    def sequences(self, split: Split, folder: str) -> Iterator[tuple[VideoSequence, Split, str]]:
        """Each sequence of a split, with its frames and a folder of its own inside `folder`."""
        for index, sequence in enumerate(split.sequences):
            frames = split.take(np.flatnonzero(split.sequence_indices == index))
            yield sequence, frames, f"{folder}/{self.free_name(sequence.name, folder)}"

    def free_name(self, wanted: str, scope: str) -> str:
        """A name that every file system takes, and that no other in the scope has, whatever its case."""
        base = _NOT_IN_NAMES.sub("_", wanted).encode()[:200].decode(errors="ignore") or "_"
        name = base = f"_{base}" if _RESERVED_NAMES.match(base.lower()) else base
        taken = self._taken.setdefault(scope, set())
        number = len(taken)
        while folded(name) in taken:
            number += 1
            name = f"{base}-{number}"
        taken.add(folded(name))
        if name != wanted:
            self.findings.append(Code.NAME_CHANGED.at(None, f"{wanted!r} is written as {name!r}"))
        return name

    def _place(self, relative: str) -> Path:
        path = self.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
