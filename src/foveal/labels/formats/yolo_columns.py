"""Takes off YOLO's rows what is no part of their box or polygon: track ids, scores, angles and keypoints."""

import math
from array import array
from collections.abc import Callable, Sequence

import msgspec

from foveal.core.errors import InputError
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
from foveal.labels.intake.draft import Draft

_MANY_ROWS = 20


class Row(msgspec.Struct, gc=False):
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


def _take_keypoints(row: Row, step: int, count: int | None = None) -> None:
    """By default as many as there are. A `step` of 1 takes numbers that make no points."""
    end = 4 + step * ((len(row.values) - 4) // step if count is None else count)
    row.points, row.step = row.values[4:end], step
    del row.values[4:end]


class Columns:
    """Of all the rows that share a list of classes. `note` takes an image, and what is unusual in its file."""

    def __init__(
        self, draft: Draft, naming: Naming, pose: PoseLayout, rows: list[Row], note: Callable[[int, str], None]
    ) -> None:
        self._draft, self._naming, self._pose, self._rows, self._note = draft, naming, pose, rows, note

    def settle(self) -> Quads:
        """Changes the rows in place. Returns what those with four corners are."""
        self._take_leading_track_ids()
        self._take_declared_keypoints()
        quads = self._settle_long_rows()
        self._settle_sixth_column()
        return quads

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
        values, task = [row.values for row in rows], (self._naming.config or {}).get("task")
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
            self._draft.report(Code.ROWS_REINTERPRETED, self._naming.file, message)
        return "polygons"

    def _take_other_keypoints(self, rows: list[Row], step: int) -> None:
        """If they are the first, and all alike, they give the set's shape."""
        counts = {(len(row.values) - 4) // step for row in rows}
        if step > 1 and len(counts) == 1 and not any(row.points for row in self._rows):
            self._pose.overrule(min(counts), step)
        for row in rows:
            _take_keypoints(row, step)
