"""One MOTChallenge text file, whichever of the layouts in use it has."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.numbers import numbers
from foveal.labels.intake.rows import read_rows
from foveal.labels.sequences import MotRows

_HEADER = (
    "frame|frame(id|no|num|number|index|idx)",
    "id|(track|object|obj|target)(id)?|identity",
    "left|(bb|bbox)?(left|x|x1|xmin)",
    "top|(bb|bbox)?(top|y|y1|ymin)",
    "width|(bb|bbox)?(width|w)",
    "height|(bb|bbox)?(height|h)",
)
_LAYOUT = "Write each row as: frame, id, left, top, width, height, and optionally confidence, class, visibility."
_BLOCK_LINES = 10_000


def read_mot_rows(file: str, findings: list[Finding]) -> MotRows:
    """Ground truth, detections or a tracker's results."""
    rows = read_rows(file, ",", _HEADER, findings)
    width = len(rows[0][1]) if rows else 6
    table = np.full((len(rows), 10), -1.0)
    for index, (line, fields) in enumerate(rows):
        if len(fields) != width or not 6 <= width <= 10:
            expected = f"line {rows[0][0]} has {width}" if index else "MOT has 6 to 10"
            raise InputError(f"the row has {len(fields)} fields, but {expected}", _LAYOUT, file, f"line {line}")
        table[index, :width] = numbers(fields, file, line)
    lines, usable = np.array([line for line, _ in rows], np.int64), np.isfinite(table[:, :7]).all(axis=1)
    findings += [Code.BOX_INVALID.at(file, f"line {line}") for line in lines[~usable]]
    return _interpret(np.where(np.isfinite(table), table, -1)[usable], width, lines[usable], file, findings)


def read_plain_blocks(file: str, findings: list[Finding]) -> Iterator[MotRows]:
    """The same rows in constant memory, where the file is only numbers and commas. Any other raises ValueError.

    Each block tells for itself whether it is `counted_from_zero`.
    """
    with Path(file).open(encoding="ascii") as text:
        start, width, block = 1, None, list(islice(text, _BLOCK_LINES))
        while block:
            # A short last block joins the one before, as too few rows may not show the layout.
            if len(following := list(islice(text, _BLOCK_LINES))) < _BLOCK_LINES:
                block, following = block + following, []
            lines = start + np.flatnonzero([not line.isspace() for line in block])
            values = np.loadtxt(block, delimiter=",", comments=None, ndmin=2) if len(lines) else np.zeros((0, 0))
            width = width or values.shape[1]
            if values.shape != (len(lines), width) or not 6 <= width <= 10 or not np.abs(values).max() < 1e14:
                raise ValueError("not a plain table")
            table = np.pad(values, ((0, 0), (0, 10 - width)), constant_values=-1)
            yield _interpret(table, width, lines, file, findings if start == 1 else [])
            start, block = start + len(block), following


def has_frame_zero(file: str) -> bool:
    try:
        return any(rows.counted_from_zero for rows in read_plain_blocks(file, []))
    except (ValueError, OSError):
        return read_mot_rows(file, []).counted_from_zero


def _interpret(table: Floats, width: int, lines: Ints, file: str, findings: list[Finding]) -> MotRows:
    """`table` is (N, 10), with -1 in the columns past `width`."""

    def require(holds: Bools, cause: str) -> None:
        if not holds.all():
            raise InputError(cause, _LAYOUT, file, f"line {lines[holds.argmin()]}")

    if len(table) and width <= 7 and _are_corners_and_score(table):
        findings.append(Code.ROWS_REINTERPRETED.at(file, "read as frame, x1, y1, x2, y2, score"))
        table[:, 2:8], table[:, 1] = table[:, 1:7].copy(), -1
    else:
        require(table[:, 1] % 1 == 0, "the second field is not a track id")
        if len(table) and table[:, 2:6].max() <= 1.5:
            raise InputError("the boxes are fractions, where MOT has pixels", _LAYOUT, file)
        table[:, 4:6] += table[:, 2:4]
        table[:, 6] = table[:, 6] if width > 6 else 1
    require((table[:, 0] % 1 == 0) & (table[:, 0] >= 0), "the first field is not a frame number")
    # MOT15 has world coordinates where later sets have the class and the visibility.
    is_class = table[:, 7] % 1 == 0
    has_classes = width < 10 or (is_class.all() and (np.abs(table[:, 8:]) <= 2).all())
    if has_classes:
        require(is_class, "the eighth field is not a class")
    from_zero = bool((table[:, 0] == 0).any())
    return MotRows(
        frames=table[:, 0].astype(np.int64) + from_zero,
        track_ids=table[:, 1].astype(np.int64),
        boxes=table[:, 2:6].copy(),
        confidences=table[:, 6].copy(),
        classes=table[:, 7].astype(np.int64) if has_classes else np.full(len(table), -1),
        visibilities=table[:, 8].copy() if width == 9 else np.full(len(table), -1.0),
        lines=lines,
        counted_from_zero=from_zero,
    )


def _are_corners_and_score(table: Floats) -> bool:
    """Read as MOT, every box would be at most a pixel high."""
    scores = table[:, 5]
    ordered = (table[:, 3:5] >= table[:, 1:3]).all(axis=1)
    return bool(((scores >= 0) & (scores <= 1)).all() and ordered.mean() > 0.9 and table[:, 3:5].max() > 1.5)
