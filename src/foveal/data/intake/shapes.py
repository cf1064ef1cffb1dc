"""Drawn shapes as rings of x, y, x, y, ..."""

import math
from collections.abc import Iterable, Sequence

_ELLIPSE_POINTS = 48


def ellipse_ring(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    angles = (2 * math.pi * index / _ELLIPSE_POINTS for index in range(_ELLIPSE_POINTS))
    return _placed(((radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles), x, y, degrees)


def box_ring(box: Sequence[float], degrees: float = 0) -> list[float]:
    left, top, right, bottom = box
    x, y = (right - left) / 2, (bottom - top) / 2
    return _placed([(-x, -y), (x, -y), (x, y), (-x, y)], left + x, top + y, degrees)


def _placed(points: Iterable[tuple[float, float]], x: float, y: float, degrees: float) -> list[float]:
    """Turned clockwise about the origin, which is then moved to x, y."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [value for dx, dy in points for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
