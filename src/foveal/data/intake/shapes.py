"""Drawn shapes as rings of x, y, x, y, ..."""

import math
from collections.abc import Iterable, Sequence

from foveal.data.findings import Code
from foveal.data.intake.draft import Draft

_ELLIPSE_POINTS = 48


def ellipse_ring(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    angles = (2 * math.pi * index / _ELLIPSE_POINTS for index in range(_ELLIPSE_POINTS))
    return _placed(((radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles), x, y, degrees)


def turned_box(
    draft: Draft, image: int, row: int, box: Sequence[float], degrees: float
) -> tuple[Sequence[float] | None, list[list[float]]]:
    """An object's box and rings: a box that CVAT turns about its centre becomes a ring."""
    if not degrees % 180:
        return box, []
    draft.report_object(Code.BOX_ROTATED, image, row, f"turned by {degrees:g} degrees")
    left, top, right, bottom = box
    x, y = (right - left) / 2, (bottom - top) / 2
    return None, [_placed([(-x, -y), (x, -y), (x, y), (-x, y)], left + x, top + y, degrees)]


def _placed(points: Iterable[tuple[float, float]], x: float, y: float, degrees: float) -> list[float]:
    """Turned clockwise about the origin, which is then moved to x, y."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [value for dx, dy in points for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
