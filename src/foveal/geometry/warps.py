"""A move from one picture's pixels to another's, as a (3, 3) matrix and the window that shows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foveal.geometry.arrays import Bounds, Floats, Pixels, Size, Window


def shift(x: float, y: float) -> Floats:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def zoom(x: float, y: float) -> Floats:
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1]], np.float64)


def mirror(size: Size, across: bool, down: bool = False) -> Floats:
    height, width = size
    return shift(width * across, height * down) @ zoom(-1 if across else 1, -1 if down else 1)


def warp_points(points: Floats, matrix: Floats) -> Floats:
    """(..., 2) points through a (3, 3) affine or perspective matrix."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    projected: Floats = moved[..., :2] / moved[..., 2:]
    return projected


def outwards(window: Window) -> Bounds:
    left, top, right, bottom = window
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


_TO_OPENCV, _FROM_OPENCV = shift(-0.5, -0.5), shift(0.5, 0.5)
"""OpenCV puts a pixel's centre at whole numbers, where Foveal puts its corner."""


def warp_pixels(source: Pixels, matrix: Floats, target: Pixels, fill: bool = True) -> None:
    """Bilinearly, into `target`. Beyond the source's edges it is filled with them, or else left as it is."""
    import cv2

    matrix, sides = _TO_OPENCV @ matrix @ _FROM_OPENCV, (target.shape[1], target.shape[0])
    border = cv2.BORDER_REPLICATE if fill else cv2.BORDER_TRANSPARENT
    if matrix[2, 0] or matrix[2, 1]:
        cv2.warpPerspective(source, matrix, sides, target, cv2.INTER_LINEAR, border)
    else:
        cv2.warpAffine(source, matrix[:2], sides, target, cv2.INTER_LINEAR, border)


@dataclass(frozen=True, eq=False)
class Warp:
    matrix: Floats
    """(3, 3) from the source's pixels to the target's."""
    window: Window
    """The part of the source that shows."""
    source_size: Size
    size: Size
    """The target's."""
    centred_only: bool = False
    """Whether to leave out objects whose centre is outside the window. An ignore region always keeps what shows."""
    restores: bool = False
    """Whether it scales and shifts predictions from a view back to their image, where only its edges cut them."""

    @classmethod
    def crop(cls, view: Window, source_size: Size, size: Size, **fields: Any) -> Self:
        """Fills the target with a view of the source, which may reach past its edges."""
        (left, top, right, bottom), (height, width) = view, source_size
        matrix = zoom(size[1] / (right - left), size[0] / (bottom - top)) @ shift(-left, -top)
        window = max(0, left), max(0, top), min(width, right), min(height, bottom)
        return cls(matrix, window, source_size, size, **fields)

    @classmethod
    def restoring(cls, matrix: Floats, view_size: Size, size: Size) -> Self:
        return cls(matrix, (0, 0, view_size[1], view_size[0]), view_size, size, restores=True)

    def then(self, matrix: Floats, size: Size | None = None) -> Self:
        return replace(self, matrix=matrix @ self.matrix, size=size or self.size)

    @property
    def mirrors(self) -> bool:
        """Whether left and right change places. A half turn, which is two flips, does not mirror."""
        return bool(np.linalg.det(self.matrix) < 0)

    @cached_property
    def upright(self) -> bool:
        """Whether it only scales, flips and shifts."""
        (_, across, _), (down, _, _), (*tilt, _) = self.matrix.tolist()
        return not (across or down or any(tilt))

    @cached_property
    def corners(self) -> list[tuple[float, float]]:
        """Where the window's land. Plain numbers are several times quicker than arrays this small."""
        (left, top, right, bottom), rows = map(float, self.window), self.matrix.tolist()
        corners = (left, top), (right, top), (right, bottom), (left, bottom)
        moved = ([a * x + b * y + c for a, b, c in rows] for x, y in corners)
        return [(x / depth, y / depth) for x, y, depth in moved]

    @cached_property
    def bounds(self) -> Bounds | None:
        """The target's pixels around the window, if it shows at all."""
        xs, ys = zip(*self.corners, strict=True)
        left, right = round(max(0, min(xs))), round(min(self.size[1], max(xs)))
        top, bottom = round(max(0, min(ys))), round(min(self.size[0], max(ys)))
        return (left, top, right, bottom) if left < right and top < bottom else None

    def hulls(self, boxes: Floats) -> Floats:
        """The (N, 4) boxes around each box's warped corners, uncut."""
        if not self.upright:
            corners = warp_points(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), self.matrix)
            return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1).astype(boxes.dtype)
        (across, _, x), (_, down, y), _ = self.matrix.tolist()
        edges = [*((0, 2) if across > 0 else (2, 0)), *((1, 3) if down > 0 else (3, 1))]
        warped: Floats = boxes.take(edges[::2] + edges[1::2], axis=1) * (across, down, across, down) + (x, y, x, y)
        return warped
