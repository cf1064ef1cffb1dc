"""Drawn shapes as upright boxes, or as rings of x, y, x, y, ..."""

import math
from collections.abc import Iterable, Sequence

from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft

_ELLIPSE_POINTS = 48


def box_around(points: Sequence[float]) -> Sequence[float]:
    """`points` are x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return (min(xs), min(ys), max(xs), max(ys)) if math.isfinite(sum(points)) else [math.nan] * 4


def centred_box(x: float, y: float, width: float, height: float) -> Sequence[float]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def ellipse_ring(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    angles = (2 * math.pi * index / _ELLIPSE_POINTS for index in range(_ELLIPSE_POINTS))
    return _placed(((radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles), x, y, degrees)


def upright_box(draft: Draft, image: int, row: int, corners: Sequence[float]) -> Sequence[float]:
    """The box around an oriented one, whose corners are x, y, x, y, ... They are no outline, so it has no mask."""
    if math.isfinite(sum(corners)) and max(len(set(corners[::2])), len(set(corners[1::2]))) > 2:
        draft.report_object(Code.BOX_ROTATED, image, row, "its angle is left out")
    return box_around(corners)


def turned_box(
    draft: Draft, image: int, row: int, box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None
) -> Sequence[float]:
    """The upright box around `box` once it is turned clockwise about `pivot`, by default its centre."""
    if not degrees % (360 if pivot else 180):
        return box
    left, top, right, bottom = box
    x, y = pivot or ((left + right) / 2, (top + bottom) / 2)
    offsets = [(side - x, end - y) for side in (left, right) for end in (top, bottom)]
    draft.report_object(Code.BOX_ROTATED, image, row, f"turned by {degrees:g} degrees")
    return box_around(_placed(offsets, x, y, degrees))


def _placed(points: Iterable[tuple[float, float]], x: float, y: float, degrees: float) -> list[float]:
    """Turned clockwise about the origin, which is then moved to x, y."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [value for dx, dy in points for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
