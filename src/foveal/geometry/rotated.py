"""Rotated boxes as a geometry: (N, 5) centre x and y, width, height, and the angle in radians, clockwise on screen.

A label keeps the form that its file gave. A prediction's width is its longer side, at -90 to 90 degrees. Functions
that take `xp` work on NumPy's arrays and on torch's tensors alike, so that losses, NMS and scores share them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from foveal.geometry.arrays import Bools, Bounds, Colour, Column, Floats, Ints, Pixels, Size
from foveal.geometry.boxes import box_intersections, box_sides
from foveal.geometry.protocol import Geometry
from foveal.geometry.strokes import draw_line
from foveal.geometry.warps import Warp, warp_points

Array = TypeVar("Array", bound=Any)
_TINY, _SQUARE = 1e-12, 1.2
_UNCUT = 0.98
"""A box of which a warp shows this share, of what its image showed, stays whole."""


def corners_of(boxes: Array, xp: Any = np) -> Array:
    """(..., 4, 2) clockwise, from the one that is at the top left before the box is turned."""
    x, y, width, height, angle = (boxes[..., index, None] for index in range(5))
    along = xp.concatenate([-width, width, width, -width], -1) / 2
    across = xp.concatenate([-height, -height, height, height], -1) / 2
    cos, sin = xp.cos(angle), xp.sin(angle)
    corners: Array = xp.stack([x + along * cos - across * sin, y + along * sin + across * cos], -1)
    return corners


def hulls_of(boxes: Array, xp: Any = np) -> Array:
    """(..., 4) the upright bounds."""
    corners = corners_of(boxes, xp)
    hulls: Array = xp.concatenate([xp.amin(corners, -2), xp.amax(corners, -2)], -1)
    return hulls


def fitted_to(corners: Floats) -> Floats:
    """The boxes nearest to (N, 4, 2) quadrilaterals, whose first edges give the widths. Exact for rectangles."""
    first, second, third, fourth = (corners.astype(np.float64) @ np.array([1, 1j])).T
    along, across = (second - first + third - fourth) / 2, (third - second + fourth - first) / 2
    # The rotation that best takes a rectangle's edges onto these: the longer pair decides more.
    normal = across * np.where((across * along.conj()).imag < 0, 1j, -1j)
    angle = np.angle(along * abs(along) + normal * abs(normal))
    width, height = (abs((edge * np.exp(-1j * angle)).real) for edge in (along, normal))
    return np.column_stack([corners.mean(axis=1, dtype=np.float64), width, height, angle]).astype(np.float32)


def rotated_intersections(first: Array, second: Array, xp: Any = np) -> Array:
    """The exact areas that (..., 5) boxes share, element by element after broadcasting.

    In the second box's frame, the first's outline is clamped into it, and Green's theorem gives the area within.
    Nothing is sorted or compared with a tolerance, so shared edges are no special case, and it can be differentiated.
    """
    x, y, cos, sin = *(first[..., index] - second[..., index] for index in (0, 1)), *_turn(second[..., 4], xp)
    angle = first[..., 4] - second[..., 4]
    sides = (first[..., index] + xp.zeros_like(angle) for index in (2, 3))
    starts = corners_of(xp.stack([x * cos + y * sin, y * cos - x * sin, *sides, angle], -1), xp)
    steps = xp.concatenate([starts[..., 1:, :], starts[..., :1, :]], -2) - starts
    reach, slopes = second[..., None, 2:4] / 2, xp.where(abs(steps) < _TINY, _TINY, steps)
    crossings = (-reach - starts) / slopes, (reach - starts) / slopes
    enters, leaves = xp.minimum(*crossings), xp.maximum(*crossings)
    top, bottom = enters[..., 1:].clip(0, 1), leaves[..., 1:].clip(0, 1)
    left, right = (xp.minimum(xp.maximum(time[..., :1], top), bottom) for time in (enters, leaves))
    path = [xp.minimum(xp.maximum(starts + time * steps, -reach), reach) for time in (top, left, right, bottom)]
    strips: Any = sum((start[..., 0] + end[..., 0]) * (end[..., 1] - start[..., 1]) for start, end in pairwise(path))
    shared: Array = (strips.sum(-1) / 2).clip(0)
    return shared


def rotated_ious(first: Array, second: Array, xp: Any = np) -> Array:
    """Of (..., 5) boxes, element by element after broadcasting."""
    shared = rotated_intersections(first, second, xp)
    ious: Array = shared / (first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - shared).clip(_TINY)
    return ious


def _turn(angle: Array, xp: Any) -> tuple[Array, Array]:
    return xp.cos(angle), xp.sin(angle)


class RotatedBoxes(Geometry):
    field, noun, task, metric_key = "rotated_boxes", "rotated box", "obb", "obb"
    dtype, shape, outlines = np.float32, (5,), True
    json_key = "corners"

    def present(self, column: Column) -> Bools:
        return np.asarray((column[:, 2:4] > 0).all(axis=1))

    def absent(self, count: int, like: Column | None = None) -> Column:
        return np.zeros((count, 5), np.float32)

    def or_boxes(self, column: Column, boxes: Floats) -> Column:
        upright = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, box_sides(boxes), np.zeros(len(boxes))])
        return np.where(self.present(column)[:, None], column, upright.astype(np.float32))

    def warp(self, column: Column, warp: Warp, boxes: Floats) -> Column:
        """A label that a crop cuts is shortened along its own axes. One that its image's edge cuts stays whole."""
        before = corners_of(column.astype(np.float64))
        after = warp_points(before, warp.matrix)
        moved = np.where((present := self.present(column))[:, None], fitted_to(after), 0)
        if warp.restores:
            return moved
        image, target = (0, 0, *warp.source_size[::-1]), (0, 0, *warp.size[::-1])
        for row in np.flatnonzero(present & (_leave(before, warp.window) | _leave(after, target))).tolist():
            shown = _clipped(warp_points(_clipped(before[row], warp.window), warp.matrix), target)
            if _area(shown) <= _UNCUT * _area(warp_points(_clipped(before[row], image), warp.matrix)):
                moved[row] = _around(shown, moved[row, 4]) if _area(shown) > 0 else 0
        return moved

    def headings(self, column: Column, boxes: Floats) -> Floats:
        """Of the longer side, and of any side."""
        angles = np.where(self.present(column), column[:, 4] + np.pi / 2 * (column[:, 3] > column[:, 2]), np.nan)
        return np.column_stack([2 * angles, 4 * angles])

    def bounds(self, column: Column) -> Floats:
        return hulls_of(column)

    def areas(self, column: Column, sizes: Size | Ints) -> Floats:
        return np.asarray(column[:, 2:4].prod(axis=1, dtype=np.float64))

    def similarity(
        self,
        found: Column,
        true: Column,
        size: Size,
        crowd: Bools,
        areas: Floats | None = None,
        boxes: Floats | None = None,
    ) -> Floats:
        found, true, ious = found.astype(np.float64), true.astype(np.float64), np.zeros((len(found), len(true)))
        rows, columns = np.nonzero(box_intersections(hulls_of(found), hulls_of(true)))
        shared, own = rotated_intersections(found[rows], true[columns]), self.areas(found, size)[rows]
        others = np.where(crowd[columns], 0, self.areas(true, size)[columns] - shared)
        ious[rows, columns] = shared / (own + others).clip(_TINY)
        return ious

    def join(self, pieces: Column, size: Size) -> Floats:
        """The least box around all pieces."""
        import cv2

        if len(pieces) == 1:
            return np.asarray(pieces[0])
        points = corners_of(pieces).reshape(-1, 2)
        centre, (width, height), degrees = cv2.minAreaRect(points.astype(np.float32))
        angle = (np.radians(degrees) + np.pi / 2 * (1 + (height > width))) % np.pi - np.pi / 2
        return np.array([*centre, max(width, height), min(width, height), angle], np.float32)

    def overlap(self, first: Column, second: Column, window: Bounds) -> float | None:
        wholes = [self.join(pieces, (0, 0)) for pieces in (first, second)]
        parts = [(_clipped(corners_of(box.astype(np.float64)), window), box[4]) for box in wholes]
        if not all(_area(part) > 0 for part, _ in parts):
            return 0.0
        one, other = (_around(*part) for part in parts)
        return float(rotated_ious(one, other))

    def between(self, start: Column, end: Column, share: float) -> Column:
        """Of predictions, by the least turn. The longer side of a near square may be either, from frame to frame."""
        is_square = (start[:, 2] < _SQUARE * start[:, 3]) | (end[:, 2] < _SQUARE * end[:, 3])
        quarters = np.where(is_square, 1, 2)
        quarters, nearest = quarters * np.round((end[:, 4] - start[:, 4]) / (quarters * np.pi / 2)), end.copy()
        nearest[:, 4] -= quarters * np.pi / 2
        nearest[:, 2:4] = np.where(quarters[:, None] % 2, end[:, 3:1:-1], end[:, 2:4])
        return np.where((self.present(start) & self.present(end))[:, None], start + share * (nearest - start), 0)

    def draw(self, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
        for entry, colour in zip(column[::-1], reversed(colours), strict=True):
            for ring in self.rings(entry, (0, 0)):
                draw_line(pixels, ring, colour, 2 * line, closed=True)

    def rings(self, entry: Any, size: Size) -> list[Floats]:
        return [corners_of(entry)] if entry[2:4].all() else []

    def to_json(self, column: Column, sizes: Size | Ints) -> list[Any]:
        corners = corners_of(column.astype(float)).round(3).tolist()
        return [ring if has else None for ring, has in zip(corners, self.present(column), strict=True)]

    def from_json(self, values: Sequence[Any], size: Size) -> Column:
        if any(value and len(value) != 4 for value in values):
            raise ValueError("a rotated box does not have four corners")
        return fitted_to(np.array([value or np.zeros((4, 2)) for value in values], float).reshape(-1, 4, 2))


ROTATED_BOXES = RotatedBoxes()


def _leave(corners: Floats, window: Sequence[float]) -> Bools:
    return np.asarray(((corners < window[:2]) | (corners > window[2:])).any(axis=(1, 2)))


def _clipped(polygon: Floats, window: Sequence[float]) -> Floats:
    """The part of a convex (V, 2) polygon within a window (Sutherland and Hodgman, 1974)."""
    points: list[list[float]] = polygon.tolist()
    for side, edge in enumerate(window):
        axis, inwards, kept = side % 2, 1 if side < 2 else -1, []
        for start, end in pairwise([*points, *points[:1]]):
            before, after = inwards * (start[axis] - edge), inwards * (end[axis] - edge)
            if before >= 0:
                kept.append(start)
            if before * after < 0:
                kept.append([a + (b - a) * before / (before - after) for a, b in zip(start, end, strict=True)])
        points = kept
    return np.array(points).reshape(-1, 2)


def _area(polygon: Floats) -> float:
    x, y = polygon.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _around(points: Floats, angle: float) -> Floats:
    """The least box at that angle around (V, 2) points."""
    cos, sin = _turn(float(angle), np)
    axes = np.array([[cos, sin], [-sin, cos]])
    least, most = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
    return np.array([*((least + most) / 2 @ axes), *(most - least), angle])
