"""Predictions as files: Foveal's JSON Lines, both ways, and COCO results."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, NamedTuple, TypeAlias

import msgspec
import numpy as np

from foveal.core.errors import InputError, first_few, first_line
from foveal.core.instances import Instances
from foveal.core.messages import counted, warn
from foveal.data.dataset import Split
from foveal.data.intake.text import read_text

_Number: TypeAlias = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Box: TypeAlias = tuple[_Number, _Number, _Number, _Number]


class FoundObject(msgspec.Struct, rename={"name": "class"}, gc=False):
    name: str
    class_id: int
    score: _Number
    box: _Box


class FoundImage(msgspec.Struct):
    """One line of `foveal predict --json`."""

    file: str
    frame: int | None
    width: int
    height: int
    objects: list[FoundObject]

    @classmethod
    def of(cls, objects: Instances) -> "FoundImage":
        frame, classes = objects.frame, objects.class_map
        assert frame is not None
        assert classes is not None
        assert objects.scores is not None
        boxes, scores = objects.boxes.astype(float).round(3).tolist(), objects.scores.astype(float).round(7).tolist()
        found = [
            FoundObject(classes.names[index], classes.ids[index], score, tuple(box))
            for index, score, box in zip(objects.classes.tolist(), scores, boxes, strict=True)
        ]
        name = str(frame.source).encode(errors="backslashreplace").decode()
        return cls(name, None, frame.width, frame.height, found)


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: _Box
    score: _Number


_Row: TypeAlias = tuple[Hashable, _Box, float]
"""A class's name or id, x1, y1, x2, y2, and a score."""


class Predictions(NamedTuple):
    path: Path
    is_coco: bool
    rows: dict[int | str, list[_Row]]
    """By image id or file."""

    def likeness(self, split: Split) -> int:
        """How many trailing parts the best-fitting paths share with the split's. Image ids tell nothing."""
        return 0 if self.is_coco else max((alike for alike, _, _ in _namesakes(list(self.rows), split)), default=0)


def read_predictions(path: Path) -> Predictions:
    if not path.is_file():
        raise InputError("is not a file", "Name a COCO results file, or the output of `foveal predict --json`.", path)
    text = read_text(str(path), [])
    is_coco = text.lstrip().startswith("[")
    return Predictions(path, is_coco, _coco_rows(path, text) if is_coco else _lines_rows(path, text))


def match_predictions(predictions: Predictions, split: Split) -> list[Instances]:
    """The predictions for each image of a split, with its class indices."""
    path, is_coco, rows = predictions
    images = _match_ids(list(rows), split) if is_coco else _match_files(list(rows), split)
    if strangers := [key for key in rows if key not in images]:
        if not images:
            cause = f"none of its images ({first_few(strangers, 3)}) is in the split that is scored"
            raise InputError(cause, "Check the data and --split. Labels with no image ids go by file name.", path)
        warn(f"Left out {counted(len(strangers), 'image')} that the split lacks ({first_few(strangers, 3)}).")
    if len(set(images.values())) < len(images):
        raise InputError("holds several sets of predictions for one image", "Keep one of each.", path)
    if not is_coco and (absent := len(split) - len(images)):
        warn(f"{path.name} has no line for {counted(absent, 'image')}, whose objects count as missed.")
    keys: Sequence[Hashable] = split.class_map.ids if is_coco else split.class_map.names
    classes = {key: index for index, key in enumerate(keys)}
    used = {row[0] for key in images for row in rows[key]}
    if unknown := sorted(used - classes.keys(), key=str):
        if not used & classes.keys():
            cause = f"none of its classes ({first_few(unknown)}) is among the data's ({first_few(keys)})"
            raise InputError(cause, "Use the labels' own class ids or names.", path)
        warn(f"Predictions of classes that the data lacks are left out: {first_few(unknown)}.")
    found = [Instances.empty()] * len(split)
    for key, index in images.items():
        if known := [(box, classes[kind], score) for kind, box, score in rows[key] if kind in classes]:
            boxes, indices, scores = map(np.array, zip(*known, strict=True))
            found[index] = Instances(boxes, indices, scores)
    return found


def _coco_rows(path: Path, text: str) -> dict[int | str, list[_Row]]:
    try:
        results = msgspec.json.decode(text, type=list[_CocoResult], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = "Each entry needs image_id, category_id, bbox and score."
        raise InputError(f"is not a COCO results file ({first_line(error)})", remedy, path) from error
    rows: dict[int | str, list[_Row]] = defaultdict(list)
    for result in results:
        x, y, width, height = result.bbox
        rows[result.image_id].append((result.category_id, (x, y, x + width, y + height), result.score))
    return rows


def _lines_rows(path: Path, text: str) -> dict[int | str, list[_Row]]:
    rows: dict[int | str, list[_Row]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            image = msgspec.json.decode(line, type=FoundImage)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"is neither COCO results nor a line of `foveal predict --json` ({first_line(error)})"
            raise InputError(cause, "Write the predictions again.", path, f"line {number}") from error
        if image.file in rows:
            raise InputError(f"repeats {image.file}", "Keep one line for each image.", path, f"line {number}")
        rows[image.file] = [(found.name, found.box, found.score) for found in image.objects]
    if not rows:
        raise InputError("is empty", "Write the predictions again.", path)
    return rows


def _match_ids(keys: Sequence[int | str], split: Split) -> dict[int | str, int]:
    """By the labels' image ids or, failing those, by the file's name, its stem, or the number that its stem is."""
    known: dict[str, int] = {}
    for index in range(len(split)):
        path = split.path(index)
        known |= {path.name: index, path.stem: index}
        if split.image_ids is None and path.stem.isdecimal():
            known[str(int(path.stem))] = index
    known |= {str(image_id): index for index, image_id in enumerate(split.image_ids or ())}
    return {key: known[str(key)] for key in keys if str(key) in known}


def _namesakes(keys: Sequence[int | str], split: Split) -> list[tuple[int, int | str, int]]:
    """Each file and image index of one name, after the number of trailing parts that their paths share."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    for index in range(len(split)):
        namesakes[split.path(index).name].append(index)
    candidates = []
    for key in keys:
        parts = PureWindowsPath(str(key)).parts[::-1]
        for index in namesakes.get(parts[0], []) if parts else []:
            alike = [ours == theirs for ours, theirs in zip(split.path(index).parts[::-1], parts, strict=False)]
            candidates.append(([*alike, False].index(False), key, index))
    return candidates


def _match_files(keys: Sequence[int | str], split: Split) -> dict[int | str, int]:
    """By name. Among images or predictions of one name, those pair up whose paths end most alike."""
    matches: dict[int | str, int] = {}
    taken = set()
    for _, key, index in sorted(_namesakes(keys, split), key=lambda candidate: -candidate[0]):
        if key not in matches and index not in taken:
            matches[key] = index
            taken.add(index)
    return matches
