"""The rows of a YOLO set's label files, as objects."""

import io
import math
import re
from array import array
from collections.abc import Sequence
from statistics import median

import msgspec
import numpy as np

from foveal.core.errors import InputError, suggest
from foveal.labels.dataset import offsets_of
from foveal.labels.findings import Code
from foveal.labels.formats.yolo_keypoints import PoseLayout
from foveal.labels.formats.yolo_names import Naming
from foveal.labels.formats.yolo_shapes import (
    Quads,
    have_four_corners,
    meaning_of_quads,
    pose_lengths,
    pose_steps,
    score_and_track_columns,
    sixth_column,
    start_with_track_ids,
)
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.numbers import is_number, numbers
from foveal.labels.intake.rows import first_rows, read_rows
from foveal.labels.intake.shapes import box_around, centred_box, turned
from foveal.labels.intake.text import read_bytes

_HEADER = (
    "class|class(id|index|name)|cls|label|id",
    "x|xc|cx|xcent(er|re)|cent(er|re)x",
    "y|yc|cy|ycent(er|re)|cent(er|re)y",
    "width|w",
    "height|h",
)
_ROW = "Write each row as: class, then centre x, centre y, width and height as fractions from 0 to 1."
_MANY_ROWS = 20
_ONLY_NUMBERS = re.compile(rb"(?:\d++ [\d. ]++\r?\n)++")
_USUAL_ROWS = re.compile(rb"(?:\d{1,9}(?: [01](?:\.\d+)?){4}\r?\n)++")


class _Row(msgspec.Struct, gc=False):
    image: int
    line: int
    name: str
    values: "array[float]"
    ends_in_digits: bool
    score: float = math.nan
    track_id: int = -1
    degrees: float = 0
    points: Sequence[float] = ()
    step: int = 3
    """How many numbers each of the points has."""


def _take_keypoints(row: _Row, step: int, count: int | None = None) -> None:
    """By default as many as there are. A `step` of 1 takes numbers that make no points."""
    end = 4 + step * ((len(row.values) - 4) // step if count is None else count)
    row.points, row.step = row.values[4:end], step
    del row.values[4:end]


def looks_like_rows(head: str, fractions: bool) -> bool:
    for fields in first_rows(head):
        values = [float(field) for field in fields[1:] if is_number(field)]
        if len(values) >= 4 and (not fractions or (max(map(abs, values)) < 1.1 and len(values) == len(fields) - 1)):
            return True
    return False


class RowReader:
    def __init__(self, draft: Draft, naming: Naming) -> None:
        self._draft, self.naming = draft, naming
        self._pose = PoseLayout(draft, naming)
        self._labels: dict[str, int] = {}
        """By the first field of a row, as written."""
        self._pixel_row: tuple[str, str] | None = None
        self._may_be_corners = True
        self._rows: list[_Row] = []
        self._usual: dict[int, bytes] = {}
        """By image, the files that hold only boxes in the usual form. Parsing them together is far quicker."""
        self._forms: dict[tuple[Code, int, str], None] = {}
        """What is unusual, once for each image."""
        firsts: dict[str, int] = {}
        for index, name in naming.names.items():
            self._labels[str(index)] = draft.label(name, naming.file or "", index)
            if (first := firsts.setdefault(name, index)) != index:
                message = f"classes {first} and {index} are both {name!r}, and are read as one"
                draft.report(Code.CLASS_NAMES_CONFLICT, naming.file, message)

    def read(self, file: str, image: int) -> None:
        if _USUAL_ROWS.fullmatch(content := read_bytes(file).rstrip() + b"\n"):
            self._usual[image] = content
            return
        if _ONLY_NUMBERS.fullmatch(content):
            rows = [(line, text.split()) for line, text in enumerate(content.decode().splitlines(), 1)]
        else:
            rows = read_rows(file, " ", _HEADER, self._draft.findings)
        for line, fields in rows:
            name, start = fields[0], 1
            if not is_number(name):
                # A name may have spaces in it.
                start = next((at for at in range(1, len(fields)) if is_number(fields[at])), len(fields))
                name = " ".join(fields[:start])
                self._note(image, "class names in place of indices")
            values = array("d", numbers(fields[start:], file, line))
            self._rows.append(_Row(image, line, name, values, fields[-1].isdigit()))

    def finish(self) -> None:
        """Adds the objects, now that all the rows can show what they hold."""
        if self._usual:
            self._add_usual()
        self._take_leading_track_ids()
        self._take_declared_keypoints()
        quads = self._settle_long_rows()
        self._settle_sixth_column()
        for row in self._rows:
            self._add(row, quads)
        for code, image, form in self._forms:
            self._draft.report(code, self._draft.images[image].label_file, form)
        if self._pixel_row and self._may_be_corners:
            raise InputError("the boxes are in pixels, and may be centres and sizes or corners", _ROW, *self._pixel_row)
        if not self.naming.names and self._draft.class_ids:
            self._draft.report(Code.CLASS_NAMES_MISSING, None, "the classes are named by their numbers")

    def _add_usual(self) -> None:
        table = np.loadtxt(io.BytesIO(b"".join(self._usual.values())), ndmin=2)
        counts = [content.count(b"\n") for content in self._usual.values()]
        images = np.repeat(list(self._usual), counts)
        lines = np.arange(1, len(table) + 1) - offsets_of(counts)[:-1].repeat(counts)
        indices, firsts, which = np.unique(table[:, 0].astype(np.int64), return_index=True, return_inverse=True)
        labels = [self._label(str(index), images[at], lines[at]) for index, at in zip(indices, firsts, strict=True)]
        centres, halves = table[:, 1:3], table[:, 3:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=1)
        self._draft.add_boxes(
            len(table), image=images, label=np.take(labels, which), row=lines, box=boxes, fractions=True
        )

    def _note(self, image: int, form: str, code: Code = Code.ROWS_REINTERPRETED) -> None:
        self._forms[code, image, form] = None

    def _take_leading_track_ids(self) -> None:
        rows = [row for row in self._rows if math.isfinite(sum(row.values))]
        if start_with_track_ids([row.values for row in rows]):
            for row in rows:
                row.track_id = max(-1, int(row.values.pop(0)))
                self._note(row.image, "a second column, read as a track id")

    def _settle_sixth_column(self) -> None:
        """Takes a leading score or an angle off the rows of a box and one number more."""
        rows = [row for row in self._rows if len(row.values) == 5 and math.isfinite(sum(row.values))]
        meaning = sixth_column([row.values for row in rows], [row.image for row in rows])
        if meaning == "unclear":
            cause = "the last column may hold angles, track ids or scores in percent"
            remedy = "Write turned boxes as their four corners, and scores from 0 to 1; or remove the column."
            raise InputError(cause, remedy, self._draft.images[rows[0].image].label_file, f"line {rows[0].line}")
        for row in rows:
            if meaning == "score first":
                row.score = row.values.pop(0)
                self._note(row.image, "a second column, read as a score")
            elif meaning != "score or id":
                row.degrees = row.values.pop() if meaning == "degrees" else math.degrees(row.values.pop())
                self._note(row.image, f"a last column, read as an angle in {meaning}")

    def _take_declared_keypoints(self) -> None:
        """Those of the rows that fit `kpt_shape`, which may end in a score and a track id."""
        if not self._pose.shape:
            return
        count, step = self._pose.shape
        end = 4 + count * step
        longer = [row.values for row in self._rows if len(row.values) == end + 2]
        lengths = range(end, end + (3 if score_and_track_columns(longer) else 2))
        for row in self._rows:
            if len(row.values) in lengths:
                _take_keypoints(row, step, count)

    def _settle_long_rows(self) -> Quads:
        """Takes other keypoints off the rows, and scores and track ids in pairs."""
        rows = [row for row in self._rows if len(row.values) > 5 and math.isfinite(sum(row.values))]
        lengths = pose_lengths([row.values for row in rows])
        self._take_other_keypoints([row for row in rows if len(row.values) in lengths], 3)
        rows = [row for row in rows if len(row.values) > 5]
        if columns := score_and_track_columns([row.values for row in rows]):
            for row in (row for row in rows if not len(row.values) % 2):
                row.score, row.track_id = row.values[columns[0]], max(-1, int(row.values[columns[1]]))
                del row.values[-2:]
                self._note(row.image, "two last columns, read as a score and a track id")
            rows = [row for row in rows if len(row.values) > 5]
        values, task = [row.values for row in rows], (self.naming.config or {}).get("task")
        if not self._pose.shape:
            sizes = [self._draft.size_so_far(row.image) for row in rows]
            quads: Quads = "rotated boxes" if task == "obb" else meaning_of_quads(values, sizes)
            if task == "segment" or self._draft.legacy_shapes:
                return "polygons"
            if quads != "polygons":
                return quads
        steps = pose_steps(values)
        if len(steps) > 1:
            cause, file = (
                "the keypoints may have two numbers each, or three",
                self._draft.images[rows[0].image].label_file,
            )
            raise InputError(cause, "Give `kpt_shape: [points, 2 or 3]` in data.yaml.", file, f"line {rows[0].line}")
        if steps or self._pose.shape:
            self._take_other_keypoints(rows, steps[0] if steps else 1)
        elif len(rows) >= _MANY_ROWS and have_four_corners(values):
            message = "every polygon has four corners, but some are no rectangles; `task: obb` makes them rotated boxes"
            self._draft.report(Code.ROWS_REINTERPRETED, self.naming.file, message)
        return "polygons"

    def _take_other_keypoints(self, rows: list[_Row], step: int) -> None:
        """If they are the first, and all alike, they give the set's shape."""
        counts = {(len(row.values) - 4) // step for row in rows}
        if step > 1 and len(counts) == 1 and not any(row.points for row in self._rows):
            self._pose.overrule(min(counts), step)
        for row in rows:
            _take_keypoints(row, step)

    def _add(self, row: _Row, quads: Quads) -> None:
        draft, image, line, values, score = self._draft, row.image, row.line, row.values.tolist(), row.score
        file = draft.images[image].label_file
        if not math.isfinite(sum(values)):
            values = [math.nan] * 4  # The repairs drop and count it.
        if len(values) % 2 and len(values) > 4:
            if (row.ends_in_digits or (values[-1] > 1 and values[-1].is_integer())) and max(values[:-1]) <= 2:
                values.pop()
                self._note(image, "a last column of whole numbers, such as track ids, which is left out")
            elif 0 <= values[-1] <= 1:
                score = values.pop()
                self._note(image, "a last column, read as a score")
        if len(values) < 4 or len(values) % 2:
            cause = f"the class is followed by {len(values)} numbers, which make neither a box nor a polygon"
            raise InputError(cause, _ROW, file, f"line {line}")
        if pixels := max(values) > 2:
            self._check_pixels(values, file, line, image)
            self._note(image, "pixels in place of fractions")
        label = self._label(row.name, image, line)
        box: Sequence[float] | None = None
        if len(values) == 4:
            box = centred_box(*values)
            if row.degrees:
                scale = (1, 1) if pixels else (draft.size_so_far(image) or (1, 1))[::-1]
                corners = turned((box * np.tile(scale, 2)).tolist(), row.degrees)
                box = (np.reshape(corners, (-1, 2)) / scale).ravel().tolist()
        elif quads != "polygons" and len(values) == 8:
            box = box_around(values) if quads == "boxes" else values
        rings, points = () if box else [values], self._pose.points(label, row.points, row.step)
        draft.add_object(
            image, label, line, box, rings, score=score, track_id=row.track_id, fractions=not pixels, keypoints=points
        )

    def _label(self, field: str, image: int, line: int) -> int:
        if field in self._labels:
            return self._labels[field]
        names, file, place = self.naming.names, self._draft.images[image].label_file, f"line {line}"
        if not is_number(field):
            if names and clean_name(field) not in names.values():
                cause = f"{field[:60]!r} is neither an index nor a class of {self.naming.file}"
                raise InputError(cause, suggest(field, names.values()), file, place)
            label = self._draft.label(field, file)
        elif not float(field).is_integer() or not 0 <= float(field) < 2**31:
            raise InputError(f"{field[:40]!r} is not a class index", _ROW, file, place)
        elif names and int(float(field)) not in names:
            cause = f"class {field} has no name in {self.naming.file}, which has {min(names)} to {max(names)}"
            raise InputError(cause, "Add its name, or correct the row: classes count from 0.", file, place)
        else:
            index = int(float(field))
            label = self._draft.label(names.get(index, str(index)), file, index)
        self._labels[field] = label
        return label

    def _check_pixels(self, values: list[float], file: str, line: int, image: int) -> None:
        place = f"line {line}"
        if len(values) > 4 and all(value in (0, 1) for value in values[::2]):
            raise InputError("commas seem to part both the fields and the decimals", _ROW, file, place)
        if (min(map(abs, values[2:])) if len(values) == 4 else median(values)) < 1:
            cause = f"{max(values):g} is too large for a fraction, and the rest are not pixels"
            raise InputError(cause, _ROW, file, place)
        if len(values) == 4:
            x, y, width, height = values
            limit_y, limit_x = self._draft.size_so_far(image) or (math.inf, math.inf)
            overshoot = max(
                0.5 - x / width, 0.5 - y / height, 0.5 + (x - limit_x) / width, 0.5 + (y - limit_y) / height
            )
            if overshoot > 0.1:
                cause = "the box is in pixels, and is not a centre and size within the image"
                raise InputError(cause, _ROW, file, place)
            self._pixel_row = self._pixel_row or (file, place)
            self._may_be_corners &= x < width <= limit_x and y < height <= limit_y
