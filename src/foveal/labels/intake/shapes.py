"""Drawn shapes as upright boxes, or as rings and corners of x, y, x, y, ..."""

import math
from collections.abc import Iterable, Sequence

_ELLIPSE_POINTS = 48
_LEAST_BREADTH = 0.2


def box_around(points: Sequence[float]) -> Sequence[float]:
    """`points` are x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return (min(xs), min(ys), max(xs), max(ys)) if math.isfinite(sum(points)) else [math.nan] * 4


def box_of_keypoints(keypoints: Sequence[float]) -> Sequence[float] | None:
    """From x, y, visibility, x, ... Points in a row would have no area, so a box is never thinner than a fifth."""
    triples = zip(keypoints[::3], keypoints[1::3], keypoints[2::3], strict=False)
    placed = [value for x, y, seen in triples if seen > 0 and (x or y) and math.isfinite(x + y) for value in (x, y)]
    if not placed:
        return None
    left, top, right, bottom = box_around(placed)
    least = _LEAST_BREADTH * max(right - left, bottom - top)
    across, down = (max(0, least - side) / 2 for side in (right - left, bottom - top))
    return left - across, top - down, right + across, bottom + down


def centred_box(x: float, y: float, width: float, height: float) -> Sequence[float]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def ellipse_ring(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    angles = (2 * math.pi * index / _ELLIPSE_POINTS for index in range(_ELLIPSE_POINTS))
    return _placed(((radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles), x, y, degrees)


def turned(box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None) -> Sequence[float]:
    """The corners of `box` once it is turned clockwise about `pivot`, by default its centre; with no turn, the box."""
    if not degrees % 360:
        return box
    left, top, right, bottom = box
    x, y = pivot or ((left + right) / 2, (top + bottom) / 2)
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return _placed(((across - x, down - y) for across, down in corners), x, y, degrees)


def _placed(points: Iterable[tuple[float, float]], x: float, y: float, degrees: float) -> list[float]:
    """Turned clockwise about the origin, which is then moved to x, y."""
    angle = math.radians(degrees) if math.isfinite(degrees) else math.nan
    cos, sin = math.cos(angle), math.sin(angle)
    return [value for dx, dy in points for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
