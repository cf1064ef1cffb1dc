"""What the numbers after a YOLO row's class stand for. One row may fit several forms, so the whole set decides."""

from collections.abc import Sequence
from math import dist, tau
from typing import Literal

from foveal.labels.groups import grouped

Quads = Literal["polygons", "rotated boxes", "boxes"]
Sixth = Literal["score first", "score or id", "degrees", "radians", "unclear"]
Row = Sequence[float]
Size = tuple[int, int] | None
_IDS_SKIPPED = 14


def pose_lengths(rows: Sequence[Row]) -> set[int]:
    """The lengths of the rows that are a box, then x, y and a visibility of 0, 1 or 2 for each point."""
    by_length = grouped(rows, len)
    seen = {
        length: {value for row in group for value in row[6::3]}
        for length, group in by_length.items()
        if length % 3 == 1
    }
    flagged = {length for length, values in seen.items() if values <= {0, 1, 2}}
    # No polygon in fractions has a 2, but one may touch the image's edge at 0 or 1.
    return flagged if len(flagged) == len(by_length) else {length for length in flagged if 2 in seen[length]}


def score_and_track_columns(rows: Sequence[Row]) -> tuple[int, int] | None:
    """Where those two, and not a point, end the rows of even length."""
    even = [row for row in rows if not len(row) % 2]
    boxes = all(len(row) == 6 and _is_box(row) for row in even)
    for score, track in ((-2, -1), (-1, -2)) if even else ():
        fit = all(0 < row[score] <= 1 and row[track].is_integer() for row in even)
        if fit and (boxes or any(not 0 <= row[track] <= 1 for row in even)):
            return score, track
    return None


def start_with_track_ids(rows: Sequence[Row]) -> bool:
    """Whether a whole number comes before fractions in every row. A polygon may start at 0 or 1, but no box does."""
    fit = all(len(row) > 4 and row[0].is_integer() and max(row[1:5]) <= 2 for row in rows)
    return fit and any(len(row) == 5 or not 0 <= row[0] <= 1 for row in rows)


def sixth_column(rows: Sequence[Row], images: Sequence[int]) -> Sixth:
    """What rows of five numbers hold beside their box."""
    firsts, lasts = ([row[at] for row in rows] for at in (0, -1))
    if all(0 <= value <= 1 for value in lasts):
        before, after = (sum(_is_box(row[at:]) and row[at - 1] <= 1 for row in rows) for at in (0, 1))
        if (after, sum(firsts)) > (before, sum(lasts)) and after:
            return "score first"
        # No detection is kept with a score of 0, but many a box is upright.
        return "radians" if 0 in lasts and not set(lasts) <= {0, 1} else "score or id"
    if all(value.is_integer() for value in lasts):
        if min(lasts) < -1:
            return "degrees"
        return "score or id" if max(lasts) > 360 or _are_tracks(rows, images) else "unclear"
    if (largest := max(map(abs, lasts))) <= tau:
        return "radians"
    return "unclear" if largest > 360 or (min(lasts) >= 10 and largest <= 100) else "degrees"


def _are_tracks(rows: Sequence[Row], images: Sequence[int]) -> bool:
    """Whether most rows end in the number of a box near by in an earlier image, or in one that counts on."""
    latest: dict[float, tuple[int, Row]] = {}
    fitting = 0
    for image, row in zip(images, rows, strict=True):
        if row[-1] in latest:
            earlier, other = latest[row[-1]]
            fitting += row[-1] < 0 or (earlier != image and dist(row[:2], other[:2]) < max(row[2:4]))
        else:
            fitting += row[-1] <= len(latest) + _IDS_SKIPPED
        latest[row[-1]] = image, row
    return 2 * fitting >= len(rows)


def meaning_of_quads(rows: Sequence[Row], sizes: Sequence[Size]) -> Quads:
    """Of the rows that hold more than a box and a score. `sizes` are their images' heights and widths."""
    if not have_four_corners(rows):
        return "polygons"
    rectangles = [_is_rectangle(row, size) for row, size in zip(rows, sizes, strict=True)]
    flawed = sum(not (fits or _is_clipped(row)) for row, fits in zip(rows, rectangles, strict=True))
    if sum(rectangles) <= 20 * flawed:
        return "polygons"
    return "boxes" if all(map(_is_upright, rows)) else "rotated boxes"


def have_four_corners(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(len(row) in (8, 9) for row in rows)


def pose_steps(rows: Sequence[Row]) -> list[int]:
    """How many numbers each point may have, if the rows are poses with no visibilities: 2, or 3 with a confidence.

    Failing that, one number may be left over, as a score.
    """
    if len({len(row) for row in rows}) != 1:
        return []
    for spare in (0, 1):
        shares = {step: _share_of_poses(rows, step) for step in (2, 3) if (len(rows[0]) - 4) % step == spare}
        if steps := [step for step, share in shares.items() if share >= max(0.85, *shares.values())]:
            return steps
    return []


def _is_box(row: Row) -> bool:
    """Whether the first four numbers fit the image as a centre and a size."""
    return all(row[axis + 2] > 0 and abs(row[axis] - 0.5) + 0.45 * row[axis + 2] <= 0.505 for axis in (0, 1))


def _is_upright(row: Row) -> bool:
    return all(min(abs(row[at + axis] - row[(at + 2) % 8 + axis]) for axis in (0, 1)) < 1e-4 for at in range(0, 8, 2))


def _is_clipped(row: Row) -> bool:
    return any(value < 0.002 or 0.998 < value < 1.002 for value in row[:8])


def _is_rectangle(row: Row, size: Size) -> bool:
    height, width = size or (1000, 1000)
    scale_x, scale_y = (1, 1) if max(row) > 2 else (width, height)
    a, b, c, d = ((row[at] * scale_x, row[at + 1] * scale_y) for at in range(0, 8, 2))
    diagonals = dist(a, c), dist(b, d)
    slack = min(2 + max(height, width) / 1000, diagonals[0] / 6) + diagonals[0] / 50
    if dist((a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])) > slack:
        return False
    # An export that stretches images to squares shears their boxes: the corner is square at another aspect ratio.
    along_x, along_y = ((b[axis] - a[axis]) * (b[axis] - c[axis]) for axis in (0, 1))
    stretched = height == width and along_x != 0 and 0.2 < -along_y / along_x < 5
    return abs(diagonals[0] - diagonals[1]) <= slack or stretched


def _share_of_poses(rows: Sequence[Row], step: int) -> float:
    """Of the rows, those whose points after the box, of `step` numbers each, lie in it; 0 if they may be polygons.

    Those of a polygon may, but its second point is then in that box too, and its first is not amid the others.
    """
    fitting = telling = 0
    for row in rows:
        listed = [(row[at], row[at + 1]) for at in range(4, len(row) - step + 1, step)]
        points = [point for point in listed if max(point) > 0]
        if listed and _is_box(row) and sum(_is_inside(point, row) for point in points) >= 0.8 * len(points):
            axes = zip(row[:2], zip(row[2:4], *points, strict=True), strict=True)
            amid = all(
                3 * min(others) + max(others) < 4 * centre < min(others) + 3 * max(others) for centre, others in axes
            )
            fitting += 1
            telling += amid or points != listed or not _is_inside(row[2:4], row)
    return fitting / len(rows) if 3 * telling >= len(rows) else 0


def _is_inside(point: Row, box: Row) -> bool:
    """With a margin, as a joint may lie a little outside its box."""
    return all(abs(point[axis] - box[axis]) <= 0.6 * box[axis + 2] for axis in (0, 1))
