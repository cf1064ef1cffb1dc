"""The rows of a YOLO set's label files, as objects."""

import io
import math
import re
from array import array
from collections.abc import Sequence
from statistics import median

import numpy as np

from foveal.core.errors import InputError, suggest
from foveal.labels.dataset import offsets_of
from foveal.labels.findings import Code
from foveal.labels.formats.yolo_columns import Columns, Row
from foveal.labels.formats.yolo_keypoints import PoseLayout
from foveal.labels.formats.yolo_names import Naming
from foveal.labels.formats.yolo_shapes import (
    Quads,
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
_ONLY_NUMBERS = re.compile(rb"(?:\d++ [\d. ]++\r?\n)++")
_USUAL_ROWS = re.compile(rb"(?:\d{1,9}(?: [01](?:\.\d+)?){4}\r?\n)++")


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
        self._rows: list[Row] = []
        self._usual: dict[int, bytes] = {}
        """By image, the files that hold only boxes in the usual form. Parsing them together is far quicker."""
        self._forms: dict[tuple[int, str], None] = {}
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
            self._rows.append(Row(image, line, name, values, fields[-1].isdigit()))

    def finish(self) -> None:
        """Adds the objects, now that all the rows can show what they hold."""
        if self._usual:
            self._add_usual()
        quads = Columns(self._draft, self.naming, self._pose, self._rows, self._note).settle()
        for row in self._rows:
            self._add(row, quads)
        for image, form in self._forms:
            self._draft.report(Code.ROWS_REINTERPRETED, self._draft.images[image].label_file, form)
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

    def _note(self, image: int, form: str) -> None:
        self._forms[image, form] = None

    def _add(self, row: Row, quads: Quads) -> None:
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
