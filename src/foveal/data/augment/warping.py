"""One warp takes part of a source image, with its objects, straight to its place in a sample."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from foveal.core.arrays import Bools, Floats, Pixels
from foveal.core.boxes import box_sides, clip_boxes, warp_boxes, warp_points
from foveal.core.instances import Instances
from foveal.core.masks import Mask, Patch, Polygons
from foveal.core.preparation import shrink_for_sampling
from foveal.data.augment.geometry import Window, centred_in, shift, zoom

Bounds = tuple[int, int, int, int]


@dataclass(frozen=True)
class Placement:
    image: int
    matrix: Floats
    """(3, 3) from the source's pixels to the sample's."""
    window: Window
    """The part of the source that shows."""
    centred_only: bool = False
    """Whether to leave out objects whose centre is outside the window."""

    def then(self, matrix: Floats) -> "Placement":
        return replace(self, matrix=matrix @ self.matrix)

    def paint(self, source: Pixels, canvas: Pixels) -> None:
        left, top, right, bottom = self._bounds(canvas.shape[0], canvas.shape[1])
        if right <= left or bottom <= top:
            return
        x1, y1, x2, y2 = _outwards(self.window)
        shown = source[y1:y2, x1:x2]
        shrunk = shrink_for_sampling(shown, float(np.linalg.norm(self.matrix[:2, :2], axis=0).max()))
        regrow = zoom(shown.shape[1] / shrunk.shape[1], shown.shape[0] / shrunk.shape[0])
        # An upright window fills its bounds to the last pixel; a slanted one must leave the corners as they are.
        border = cv2.BORDER_REPLICATE if self._upright else cv2.BORDER_TRANSPARENT
        _warp(shrunk, shift(-left, -top) @ self.matrix @ shift(x1, y1) @ regrow, canvas[top:bottom, left:right], border)

    def move(self, objects: Instances, source_size: tuple[int, int], size: tuple[int, int]) -> Instances:
        """The objects that show in a sample of this height and width, in its pixels.

        Where an object was cut or slanted its box's corners say little, and its mask gives the box instead.
        """
        cut = clip_boxes(objects.boxes, self.window)
        boxes = clip_boxes(warp_boxes(cut, self.matrix), (0, 0, size[1], size[0]))
        shows = (box_sides(cut) > 0).all(axis=1) & (box_sides(boxes) > 0).all(axis=1)
        if self.centred_only:
            shows &= centred_in(objects.boxes, self.window)
        moved = objects.replace(boxes=boxes, areas=None)[shows]
        if moved.masks is None:
            return moved
        inside = self._footprint(size)
        whole = np.abs(warp_boxes(objects.boxes[shows], self.matrix) - moved.boxes).max(axis=1) < 0.5
        boxes, masks = moved.boxes.copy(), moved.masks.copy()
        for index, mask in enumerate(moved.masks):
            if mask is not None:
                patch = self._move_mask(mask, source_size, _outwards(boxes[index].tolist()), inside).trimmed()
                masks[index] = patch if patch.bitmap.size else None
                if not (whole[index] and (self._upright or masks[index] is None)):
                    boxes[index] = patch.box()
        return moved.replace(boxes=boxes, masks=masks)[(box_sides(boxes) > 0).all(axis=1)]

    @property
    def _upright(self) -> bool:
        return not self.matrix[[0, 1, 2, 2], [1, 0, 0, 1]].any()

    def _bounds(self, height: int, width: int) -> Bounds:
        hull = clip_boxes(warp_boxes(np.array([self.window], np.float64), self.matrix), (0, 0, width, height))
        left, top, right, bottom = (round(edge) for edge in hull[0])
        return left, top, right, bottom

    def _footprint(self, size: tuple[int, int]) -> Bools:
        """(height, width) where the window lands."""
        corners = warp_points(np.array(self.window)[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2), self.matrix)
        return Polygons((corners,)).to_rle(*size).to_bitmap()

    def _move_mask(self, mask: Mask, source_size: tuple[int, int], bounds: Bounds, inside: Bools) -> Patch:
        left, top, right, bottom = bounds
        matrix = shift(-left, -top) @ self.matrix
        if isinstance(mask, Polygons):
            rings = tuple(warp_points(ring, matrix) for ring in mask.rings)
            bitmap = Polygons(rings).to_rle(bottom - top, right - left).to_bitmap()
        else:
            coverage = np.zeros((bottom - top, right - left), np.uint8)
            patch = mask.to_patch(*source_size)
            source = np.pad(patch.bitmap, 1).view(np.uint8) * np.uint8(255)
            _warp(source, matrix @ shift(patch.left - 1, patch.top - 1), coverage, cv2.BORDER_REPLICATE)
            bitmap = coverage > 127
        return Patch(left, top, bitmap & inside[top:bottom, left:right])


def _outwards(window: Window) -> Bounds:
    left, top, right, bottom = window
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def _warp(source: Pixels, matrix: Floats, target: Pixels, border: int) -> None:
    # OpenCV puts a pixel's centre at whole numbers, where Foveal puts its corner.
    matrix = shift(-0.5, -0.5) @ matrix @ shift(0.5, 0.5)
    size = (target.shape[1], target.shape[0])
    if matrix[2, :2].any():
        cv2.warpPerspective(source, matrix, size, target, cv2.INTER_LINEAR, border)
    else:
        cv2.warpAffine(source, matrix[:2], size, target, cv2.INTER_LINEAR, border)
