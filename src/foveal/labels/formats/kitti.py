"""KITTI's object labels: a text file for each image, with a class, a box in pixels and a 3D box in each row."""

import math
import re
from typing import NamedTuple

from foveal.core.errors import InputError
from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, name_of, parent_of, stem_of
from foveal.labels.intake.numbers import is_number, is_value, numbers
from foveal.labels.intake.per_image import files_per_image
from foveal.labels.intake.rows import first_rows, read_rows
from foveal.labels.intake.text import read_lines

_HEADER = ("type|class|label|name", "truncat(ed|ion)", "occlu(ded|sion)", "alpha")
_ROW = "Write each row as: class, truncated, occluded, alpha, left, top, right, bottom, and seven numbers for 3D."
_NOT_LABELS = ("calib", "planes")


class _Row(NamedTuple):
    image: int
    line: int
    name: str
    box: list[float]
    score: float


def find(draft: Draft) -> list[str]:
    """With the cameras' files, which are also rows of numbers named after the images, and no other format's."""
    texts = draft.folder.candidates(".txt")
    found = files_per_image(draft, texts, _looks_like_kitti)
    return found and found + [file for file in texts if name_of(parent_of(file)) in _NOT_LABELS]


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    listed, rows = _read_lists(draft), []
    for file in (file for file in files if name_of(parent_of(file)) not in _NOT_LABELS):
        split = draft.folder.split_of(file)
        # `label_2` is the left camera's, `image_2`; the right one's images have the same names.
        place = re.sub(r"label(_\d)\b", r"image\1", parent_of(file))
        match = draft.search.find_in_split(file, f"{place}/{stem_of(file)}")
        if split in (None, "train"):
            split = listed.get(folded(stem_of(file)), split)
        image = draft.add_image(file, stem_of(file), split, match=match)
        rows += [_read_row(file, image, *row) for row in read_rows(file, " ", _HEADER, draft.findings)]
    # Tools fill a score column that they have no use for with one of these.
    scores = {row.score for row in rows if not math.isnan(row.score)}
    if predicted := len(scores) > 1 or not scores <= {-1, 0, 1}:
        draft.report(Code.LABELS_ARE_PREDICTIONS, None, "the 16th column is read as scores")
    for row in rows:
        if row.name.lower() != "dontcare":
            label = draft.label(row.name, draft.images[row.image].label_file)
            draft.add_object(row.image, label, row.line, row.box, score=row.score if predicted else math.nan)
    for row in rows:
        if row.name.lower() == "dontcare":
            draft.add_ignore_region(row.image, row.line, row.box)


def _parted(fields: list[str]) -> tuple[str, list[str]]:
    """The class, which may have spaces and numbers in it, and the 7, 14 or 15 fields after it."""
    if len(fields) < 15:
        return fields[0], fields[1:]
    # Without a score these two are the box's top and bottom. With one, its right edge and a height in metres.
    scored = len(fields) > 15 and all(is_value(fields[at]) for at in (-15, -10, -8))
    start = -15 if scored and float(fields[-8]) <= float(fields[-10]) else -14
    return " ".join(fields[:start]), fields[start:]


def _looks_like_kitti(head: str) -> bool:
    for name, fields in map(_parted, first_rows(head)):
        values = [float(field) for field in fields if is_value(field)]
        if len(values) == len(fields) and len(values) in ((14, 15) if is_number(name) else (7, 14, 15)):
            truncated, occluded, alpha, *box = values[:7]
            if abs(truncated) <= 2 and occluded in (-1, 0, 1, 2, 3) and abs(alpha) <= 10 and min(box[2:]) > 2:
                return True
    return False


def _read_row(file: str, image: int, line: int, fields: list[str]) -> _Row:
    name, rest = _parted(fields)
    if re.match(r"\d+ -?\d+ \D", name):
        cause = "holds KITTI's tracking labels, with a frame and a track before the class"
        raise InputError(cause, "Convert them to MOT's rows.", file, f"line {line}")
    if len(rest) not in (7, 14, 15):
        cause = f"has {len(fields)} fields, where KITTI has 15, or 16 with a score"
        raise InputError(cause, _ROW, file, f"line {line}")
    values = numbers(rest, file, line)
    return _Row(image, line, name, values[3:7], values[14] if len(values) == 15 else math.nan)


def _read_lists(draft: Draft) -> dict[str, str]:
    """By image, its split in `ImageSets`. The names in `test.txt` are those of other images, with no labels."""
    files = [file for file in draft.folder.files(".txt") if re.search(r"/imagesets/(train|val)\.txt$", file.lower())]
    return {folded(name): stem_of(file).lower() for file in files for _, name in read_lines(file, draft.findings)}
