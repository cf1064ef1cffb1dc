"""A table with a header and a row for each box, as TensorFlow's tutorials, Roboflow and Open Images have."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Floats
from foveal.labels.findings import Code
from foveal.labels.formats.csv_columns import RENAME, Box, Columns, box_columns, image_column, meanings
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import name_of, split_named
from foveal.labels.intake.numbers import coordinate, is_number
from foveal.labels.intake.rows import Row, split_rows, table_rows
from foveal.labels.intake.text import read_head, read_lines, read_text

_NO_VALUE = ("", "nan", "na", "n/a", "none", "null", "-")
_NO_BOX = (*_NO_VALUE, "0", "0.0", "[]")
_PLAINLY_DECIMAL = re.compile(r"-?(0?,\d+|\d+,(\d\d?|\d{4,}))")
_RETINANET_ROW = re.compile(r'(?:sep=.)?\s*[^\r\n,;\t]+\.\w+"?([,;\t])(?:(?:(?:(?!\1).)*\1){4}[^\n,;\t]*[^\W\d]|\1{4})')
"""Such a file has no header: each row is an image, four corners and a class's name."""
_POINTS = "Give their corners as x1, y1, ... x4, y4."


def find(draft: Draft) -> list[str]:
    return [file for file in draft.folder.candidates(".csv", ".tsv") if _holds_boxes(file)]


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    splits = {file: draft.folder.split_of(file, by_name=True) for file in files}
    for file in sorted(files, key=lambda file: splits[file] is None):
        rows = dict(_rows(read_text(file, draft.findings), file))
        columns = meanings(list(rows.values()), file)
        names = (row[columns.image] for row in rows.values())
        if splits[file] or "train" not in splits.values() or not draft.is_spare(file, names):
            _read_table(draft, file, splits[file], rows, columns)


def _rows(text: str, file: str) -> Iterator[tuple[int, Row]]:
    if not (first := _RETINANET_ROW.match(text)):
        yield from table_rows(text, file, box_columns)
        return
    header = first[1].join(("filename", "xmin", "ymin", "xmax", "ymax", "class"))
    for line, row in table_rows(f"{header}\n{re.sub('^sep=.', '', text)}", file, box_columns):
        left, top, right, bottom = (float(row[name]) if is_number(row[name]) else np.nan for name in list(row)[1:5])
        if left > right or top > bottom:
            raise InputError("has no header, and its boxes are not corners", RENAME, file, f"line {line - 1}")
        yield line - 1, row


def _holds_boxes(file: str) -> bool:
    try:
        first = next(_rows(read_head(file), file), None)
    except InputError:
        return True
    return first is not None and image_column(first[1]) is not None


def _read_table(draft: Draft, file: str, split: str | None, rows: dict[int, Row], columns: Columns) -> None:
    """`rows` are by line."""
    box, images = columns.box, _add_images(draft, file, split, rows, columns)
    rows = {line: row for line, row in rows.items() if any(row[name].lower() not in _NO_BOX for name in box.columns)}
    if not rows:
        return
    if (turn := columns.angle) and _numbers(file, rows, [turn], "0").any():
        raise InputError(f"its column {turn!r} turns the boxes, in a way that it does not state", _POINTS, file)
    values = _unpacked(file, rows, box.columns[0]) if box.kind == "packed" else _numbers(file, rows, box.columns)
    fractions = bool(np.abs(finite := values[np.isfinite(values)]).max(initial=0) < 2 and (finite % 1).any())
    sides = np.array([draft.size_so_far(images[line]) or (math.inf, math.inf) for line in rows])[:, ::-1]
    boxes = _corners(file, box, values, np.ones_like(sides) if fractions else sides, fractions)
    scores = _scores(draft, file, rows, columns.score)
    labels, attributes = _labels(draft, file, rows, columns.label), Attributes()
    for (line, row), label, corners, score in zip(rows.items(), labels, boxes.tolist(), scores.tolist(), strict=True):
        crowd = any(row[name].lower() in ("1", "1.0", "true", "yes") for name in columns.crowds)
        attributes.with_keypoints += any(row[name].lower() not in _NO_BOX for name in columns.keypoints)
        _, track_id = attributes.take({key: row[name] for key, name in columns.others.items()})
        draft.add_object(
            images[line], label, line, corners, crowd=crowd, score=score, track_id=track_id, fractions=fractions
        )
    draft.findings += attributes.findings(file)


def _scores(draft: Draft, file: str, rows: dict[int, Row], name: str | None) -> Floats:
    """(N,) NaN unless a model gave them. Those from 0 to 100 are percentages."""
    if name:
        scores = _numbers(file, {line: {name: row[name].rstrip("% ")} for line, row in rows.items()}, [name])[:, 0]
        if 1 < np.nanmax(scores, initial=0) <= 100:
            scores /= 100
        if (np.nan_to_num(scores, nan=1) != 1).any():
            draft.report(Code.LABELS_ARE_PREDICTIONS, file, f"its column {name!r} is read as scores")
            return scores
    return np.full(len(rows), np.nan)


def _add_images(draft: Draft, file: str, split: str | None, rows: dict[int, Row], columns: Columns) -> dict[int, int]:
    """Returns each line's image."""
    name = columns.image
    added: dict[tuple[str, str | None], int] = {}
    images = {}
    for line, row in rows.items():
        if not row[name]:
            raise InputError(f"its {name!r} is empty", "Name the image in every row.", file, f"line {line}")
        key = row[name], (split_named(row[columns.split]) if columns.split else None) or split
        if key not in added:
            size = _numbers(file, {line: row}, columns.size, "0")[0].tolist()
            added[key] = draft.add_image(file, *key, (size[0], size[1]) if size else None)
        images[line] = added[key]
    return images


def _numbers(file: str, rows: dict[int, Row], names: list[str], default: str = "nan") -> Floats:
    """(N, len(names)). `default` stands in for empty cells."""
    cells = [[default if row[name].lower() in _NO_VALUE else row[name] for name in names] for row in rows.values()]
    with suppress(ValueError):
        if not (np.abs(values := np.array(cells, float)) >= 1e15).any():
            return values
    if any(_PLAINLY_DECIMAL.fullmatch(cell) for row in cells for cell in row):
        cells = [[cell.replace(",", ".") for cell in row] for row in cells]
    lines = zip(rows, cells, strict=True)
    return np.array(
        [[coordinate(c, n, file, f"line {at}") for n, c in zip(names, row, strict=True)] for at, row in lines]
    )


def _unpacked(file: str, rows: dict[int, Row], name: str) -> Floats:
    cells = {line: re.findall(r"[^\s,;()\[\]]+", row[name]) for line, row in rows.items()}
    if line := next((line for line, parts in cells.items() if len(parts) != 4), None):
        raise InputError(f"its {name!r} is not four numbers", REPAIR, file, f"line {line}")
    return np.array([[coordinate(part, name, file, f"line {line}") for part in parts] for line, parts in cells.items()])


def _corners(file: str, box: Box, values: Floats, sides: Floats, fractions: bool) -> Floats:
    """(N, 4), or (N, 8) for points. `sides` (N, 2) are the images' widths and heights, in the values' unit."""
    if box.kind in ("corners", "points"):
        return values
    places, sizes = values[:, :2], values[:, 2:]
    from_corner, from_centre = np.hstack([places, places + sizes]), np.hstack([places - sizes / 2, places + sizes / 2])
    slack = np.tile(sizes, 2) / 10
    corner_fits, centre_fits = (
        not ((boxes < -slack) | (boxes > np.tile(sides, 2) + slack)).any() for boxes in (from_corner, from_centre)
    )
    named = ", ".join(box.columns)
    if box.kind != "centres" and (sizes == sides).all() and places.any():
        raise InputError(f"{named} give the images' sizes, and no column gives the boxes'", RENAME, file)
    if box.kind == "packed" and (fractions or not (sizes <= places).any()):
        raise InputError(f"{named} may hold corners, or a place and a size", f"Part it in four. {RENAME}", file)
    if box.kind == "unsaid":
        # Pixels start at the corner by custom. Fractions are as often YOLO's centres.
        if corner_fits == centre_fits if fractions else centre_fits and not corner_fits:
            raise InputError(f"{named} may start at the boxes' corners or at their centres", RENAME, file)
        return from_centre if fractions and centre_fits else from_corner
    return from_centre if box.kind == "centres" else from_corner


def _labels(draft: Draft, file: str, rows: dict[int, Row], name: str | None) -> list[int]:
    if name is None:
        draft.report(Code.CLASS_NAMES_MISSING, file, "no column is called `class` or `label`, so all are 'object'")
        return [draft.label("object", file)] * len(rows)
    if line := next((line for line, row in rows.items() if not row[name]), None):
        raise InputError(f"its {name!r} is empty", "Give every box a class.", file, f"line {line}")
    written = {row[name] for row in rows.values()}
    if all(re.fullmatch(r"\d{1,9}([.,]0*)?", text) for text in written):
        draft.report(Code.CLASS_NAMES_MISSING, file, "the classes are named by their numbers")
        ids = {text: int(re.split("[.,]", text)[0]) for text in written}
        return [draft.label(str(ids[row[name]]), file, ids[row[name]]) for row in rows.values()]
    names = _open_images_names(draft) if any(text.startswith("/m/") for text in written) else {}
    return [draft.label(names.get(row[name], row[name]), file) for row in rows.values()]


def _open_images_names(draft: Draft) -> dict[str, str]:
    """By code, such as `/m/01yrx`."""
    files = [file for file in draft.folder.files(".csv") if "class" in name_of(file).lower()]
    tables = (split_rows([text for _, text in read_lines(file, draft.findings)], file) for file in files)
    return {row[0]: row[1] for table in tables for _, row in table if len(row) == 2}
