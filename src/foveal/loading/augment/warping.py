"""One warp takes part of a source image, with its objects, straight to its place in a sample."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from foveal.core.instances import Instances
from foveal.core.preprocessing import shrink_for_sampling
from foveal.geometry.arrays import Bools, Floats, Pixels
from foveal.geometry.boxes import warp_boxes, warp_points
from foveal.geometry.masks import Mask, Patch, Polygons
from foveal.loading.augment.spatial import Window, centred_in, shift, zoom

Bounds = tuple[int, int, int, int]
_TO_OPENCV, _FROM_OPENCV = shift(-0.5, -0.5), shift(0.5, 0.5)
"""OpenCV puts a pixel's centre at whole numbers, where Foveal puts its corner."""


@dataclass(frozen=True)
class Placement:
    image: int
    matrix: Floats
    """(3, 3) from the source's pixels to the sample's."""
    window: Window
    """The part of the source that shows."""
    centred_only: bool = False
    """Whether to leave out objects whose centre is outside the window. An ignore region always keeps what shows."""

    def then(self, matrix: Floats) -> "Placement":
        return Placement(self.image, matrix @ self.matrix, self.window, self.centred_only)

    @property
    def halvings(self) -> int:
        """How often the source can be halved before it is painted, with no loss."""
        (a, b, _), (c, d, _), _ = self.matrix.tolist()
        return max(0, math.ceil(-math.log2(max(math.hypot(a, c), math.hypot(b, d)))) - 1)

    def of_resized(self, source_size: tuple[int, int], source: Pixels) -> "Placement":
        """The same for a source that no longer has that height and width."""
        if source.shape[:2] == source_size:
            return self
        down, across = source.shape[0] / source_size[0], source.shape[1] / source_size[1]
        left, top, right, bottom = self.window
        window = left * across, top * down, right * across, bottom * down
        return Placement(self.image, self.matrix @ zoom(1 / across, 1 / down), window)

    def bounds(self, height: int, width: int) -> Bounds | None:
        """The pixels of a sample of this size that lie around the window, if it shows at all."""
        xs, ys = zip(*self._corners, strict=True)
        left, right = round(max(0, min(xs))), round(min(width, max(xs)))
        top, bottom = round(max(0, min(ys))), round(min(height, max(ys)))
        return (left, top, right, bottom) if left < right and top < bottom else None

    def paint(self, source: Pixels, canvas: Pixels) -> None:
        if not (bounds := self.bounds(canvas.shape[0], canvas.shape[1])):
            return
        (left, top, right, bottom), (x1, y1, x2, y2) = bounds, _outwards(self.window)
        shown = source[y1:y2, x1:x2]
        shrunk = shrink_for_sampling(shown, 0.5 ** (self.halvings + 1))
        regrown = np.array([[shown.shape[1] / shrunk.shape[1], 0, x1], [0, len(shown) / len(shrunk), y1], [0, 0, 1]])
        # An upright window fills its bounds to the last pixel; a slanted one must leave the corners as they are.
        border = cv2.BORDER_REPLICATE if self._upright else cv2.BORDER_TRANSPARENT
        _warp(shrunk, shift(-left, -top) @ self.matrix @ regrown, canvas[top:bottom, left:right], border)

    def move(self, objects: Instances, source_size: tuple[int, int], size: tuple[int, int]) -> Instances:
        """The objects that show in a sample of this height and width, in its pixels.

        Where an object was cut or slanted its box's corners say little, and its mask gives the box instead.
        """
        cut = _clipped(objects.boxes, self.window)
        boxes = _clipped(self._warped(cut), (0, 0, size[1], size[0])).astype(np.float32)
        shows = np.asarray(((cut[:, 2:] > cut[:, :2]) & (boxes[:, 2:] > boxes[:, :2])).all(axis=1))
        if self.centred_only:
            shows &= centred_in(objects.boxes, self.window) | objects.is_crowd
        masks = None if objects.masks is None else objects.masks.copy()
        if masks is not None and shows.any():
            whole = np.abs(self._warped(objects.boxes) - boxes).max(axis=1) < 0.5
            for index in np.flatnonzero(shows).tolist():
                if masks[index] is not None:
                    patch = self._move_mask(masks[index], source_size, _outwards(boxes[index].tolist()), size)
                    masks[index] = patch if patch.bitmap.size else None
                    if not (whole[index] and (self._upright or masks[index] is None)):
                        boxes[index], shows[index] = patch.box(), patch.bitmap.size
        return objects.replace(boxes=boxes, masks=masks, areas=None)[shows]

    @cached_property
    def _upright(self) -> bool:
        (_, across, _), (down, _, _), (*tilt, _) = self.matrix.tolist()
        return not (across or down or any(tilt))

    @cached_property
    def _corners(self) -> list[tuple[float, float]]:
        """Where the window's land. Plain numbers are several times quicker than arrays this small."""
        (left, top, right, bottom), rows = map(float, self.window), self.matrix.tolist()
        corners = (left, top), (right, top), (right, bottom), (left, bottom)
        moved = ([a * x + b * y + c for a, b, c in rows] for x, y in corners)
        return [(x / depth, y / depth) for x, y, depth in moved]

    def _warped(self, boxes: Floats) -> Floats:
        if not self._upright:
            return warp_boxes(boxes, self.matrix)
        (across, _, x), (_, down, y), _ = self.matrix.tolist()
        edges = [*((0, 2) if across > 0 else (2, 0)), *((1, 3) if down > 0 else (3, 1))]
        warped: Floats = boxes.take(edges[::2] + edges[1::2], axis=1) * (across, down, across, down) + (x, y, x, y)
        return warped

    def _move_mask(self, mask: Mask, source_size: tuple[int, int], around: Bounds, size: tuple[int, int]) -> Patch:
        """Tight around what shows of it, which lies within the bounds `around`."""
        shown = self.bounds(*size) or (0, 0, 0, 0)
        (left, top), (right, bottom) = map(max, around[:2], shown[:2]), map(min, around[2:], shown[2:])
        if right <= left or bottom <= top:
            return Patch(0, 0, np.zeros((0, 0), bool))
        matrix, sides = shift(-left, -top) @ self.matrix, (bottom - top, right - left)
        if isinstance(mask, Polygons):
            bitmap = _filled([warp_points(ring, matrix) for ring in mask.rings], *sides)
        else:
            coverage, patch = np.zeros(sides, np.uint8), mask.to_patch(*source_size)
            source = np.pad(patch.bitmap, 1).view(np.uint8) * np.uint8(255)
            _warp(source, matrix @ shift(patch.left - 1, patch.top - 1), coverage, cv2.BORDER_REPLICATE)
            bitmap = coverage > 127
        if not self._upright:
            bitmap &= _filled([np.subtract(self._corners, (left, top))], *sides)
        x, y, width, height = cv2.boundingRect(bitmap.view(np.uint8))
        return Patch(left + x, top + y, bitmap[y : y + height, x : x + width])


def _filled(rings: list[Floats], height: int, width: int) -> Bools:
    """COCO's masks run down columns, so filling with x and y swapped gives rows that need no transposing."""
    return Polygons(tuple(ring[:, ::-1] for ring in rings)).to_rle(width, height).to_bitmap().T


def _clipped(boxes: Floats, window: Window) -> Floats:
    clipped: Floats = np.minimum(np.maximum(boxes, window[:2] * 2), window[2:] * 2)
    return clipped


def _outwards(window: Window) -> Bounds:
    left, top, right, bottom = window
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def _warp(source: Pixels, matrix: Floats, target: Pixels, border: int) -> None:
    matrix = _TO_OPENCV @ matrix @ _FROM_OPENCV
    size = (target.shape[1], target.shape[0])
    if matrix[2, 0] or matrix[2, 1]:
        cv2.warpPerspective(source, matrix, size, target, cv2.INTER_LINEAR, border)
    else:
        cv2.warpAffine(source, matrix[:2], size, target, cv2.INTER_LINEAR, border)
