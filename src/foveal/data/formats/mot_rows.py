"""One MOTChallenge text file, whichever of the layouts in use it has."""

import numpy as np

from foveal.core.arrays import Bools, Floats
from foveal.core.errors import InputError
from foveal.data.findings import Code, Finding
from foveal.data.intake.rows import numbers, read_rows
from foveal.data.sequences import MotRows

_HEADER = (
    "frame|frame(id|no|num|number|index|idx)",
    "id|(track|object|obj|target)(id)?|identity",
    "left|(bb|bbox)?(left|x|x1|xmin)",
    "top|(bb|bbox)?(top|y|y1|ymin)",
    "width|(bb|bbox)?(width|w)",
    "height|(bb|bbox)?(height|h)",
)
_LAYOUT = "Write each row as: frame, id, left, top, width, height, and optionally confidence, class, visibility."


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
    lines = np.array([line for line, _ in rows], np.int64)

    def require(holds: Bools, cause: str) -> None:
        if not holds.all():
            raise InputError(cause, _LAYOUT, file, f"line {lines[holds.argmin()]}")

    if len(rows) and width <= 7 and _are_corners_and_score(table):
        findings.append(Code.ROWS_REINTERPRETED.at(file, "read as frame, x1, y1, x2, y2, score"))
        table[:, 2:8], table[:, 1] = table[:, 1:7].copy(), -1
    else:
        require(_whole(table[:, 1]), "the second field is not a track id")
        if len(rows) and table[:, 2:6].max() <= 1.5:
            raise InputError("the boxes are fractions, where MOT has pixels", _LAYOUT, file)
        table[:, 4:6] += table[:, 2:4]
        table[:, 6] = table[:, 6] if width > 6 else 1
    require(_whole(table[:, 0]) & (table[:, 0] >= 0), "the first field is not a frame number")
    # MOT15 has world coordinates where later sets have the class and the visibility.
    has_classes = width < 10 or (_whole(table[:, 7]).all() and (np.abs(table[:, 8:]) <= 2).all())
    if has_classes:
        require(_whole(table[:, 7]), "the eighth field is not a class")
    from_zero = bool((table[:, 0] == 0).any())
    return MotRows(
        frames=table[:, 0].astype(np.int64) + from_zero,
        track_ids=table[:, 1].astype(np.int64),
        boxes=table[:, 2:6].copy(),
        confidences=table[:, 6].copy(),
        classes=table[:, 7].astype(np.int64) if has_classes else np.full(len(rows), -1),
        visibilities=table[:, 8].copy() if width == 9 else np.full(len(rows), -1.0),
        lines=lines,
        counted_from_zero=from_zero,
    )


def _whole(values: Floats) -> Bools:
    whole: Bools = values == values.round()
    return whole


def _are_corners_and_score(table: Floats) -> bool:
    """Read as MOT, every box would be at most a pixel high."""
    scores = table[:, 5]
    ordered = (table[:, 3:5] >= table[:, 1:3]).all(axis=1)
    return bool(((scores >= 0) & (scores <= 1)).all() and ordered.mean() > 0.9 and table[:, 3:5].max() > 1.5)
