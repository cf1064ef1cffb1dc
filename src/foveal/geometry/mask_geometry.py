"""Masks as a geometry: a column of `Mask`s, with None for an object that has only a box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import mask as coco_mask

from foveal.geometry.arrays import Bools, Bounds, Colour, Column, Floats, Ints, Pixels, Size
from foveal.geometry.masks import CocoRle, Mask, Patch, Polygons, Rle, checked_rle, mask_array
from foveal.geometry.protocol import Geometry
from foveal.geometry.spans import PlacedRle, Spans
from foveal.geometry.warps import Warp, outwards, shift, warp_pixels, warp_points

_OBJECT_BYTES = 1 << 10
"""About what Python's own objects take for a mask."""


class Masks(Geometry):
    field, noun, task, metric_key = "masks", "mask", "segment", "segm"
    dtype, shape, outlines = object, (), True

    def present(self, column: Column) -> Bools:
        return np.array([mask is not None for mask in column.tolist()], bool)

    def absent(self, count: int, like: Column | None = None) -> Column:
        return np.full(count, None)

    def or_boxes(self, column: Column, boxes: Floats) -> Column:
        rings = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        return mask_array(mask or Polygons((ring,)) for mask, ring in zip(column, rings, strict=True))

    def warp(self, column: Column, warp: Warp, boxes: Floats) -> Column:
        """Labels become patches. Restored predictions stay compact, as their image may be huge."""
        if warp.restores:
            placed = (PlacedRle(own, warp) if isinstance(own, Rle) else own.restored(warp) for own in column)
            return np.fromiter(placed, object)
        masks = zip(column.tolist(), boxes.tolist(), strict=True)
        return mask_array(mask and _warped(mask, warp, outwards(box)) for mask, box in masks)

    def bounds(self, column: Column) -> Floats:
        return np.array([mask.box() if mask else (0, 0, 0, 0) for mask in column], np.float32).reshape(-1, 4)

    def areas(self, column: Column, sizes: Size | Ints) -> Floats:
        return np.array([mask.area() if mask else 0 for mask in self.compact(column, sizes)], np.float32)

    def similarity(
        self,
        found: Column,
        true: Column,
        size: Size,
        crowd: Bools,
        areas: Floats | None = None,
        boxes: Floats | None = None,
    ) -> Floats:
        ious = coco_mask.iou(self.to_json(found, size), self.to_json(true, size), crowd.tolist())
        return np.reshape(ious, (len(found), len(true)))

    def join(self, pieces: Column, size: Size) -> Rle:
        return Spans.union([piece.spans() for piece in pieces]).to_rle(*size)

    def overlap(self, first: Column, second: Column, window: Bounds) -> float:
        one, other = (Spans.union([piece.kept_spans for piece in pieces]).within(window) for pieces in (first, second))
        return one.iou(other)

    def draw(self, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
        """Tinted and outlined, so that objects of one class which touch can be told apart."""
        for mask, colour in zip(column, colours, strict=True):
            if mask and (patch := mask.to_patch(*pixels.shape[:2])).bitmap.any():
                _tint(pixels[patch.region], patch, colour, max(1, round(line)))

    def rings(self, entry: Any, size: Size) -> list[Floats]:
        if entry is None:
            return []
        patch = entry.to_patch(*size)
        return [ring[:, 0] + np.array([patch.left, patch.top]) + 0.5 for ring in _contours(patch)]

    def to_json(self, column: Column, sizes: Size | Ints) -> list[Any]:
        return [mask and mask.to_coco() for mask in self.compact(column, sizes)]

    def from_json(self, values: Sequence[Any], size: Size) -> Column:
        return mask_array(_parsed(value, size) for value in values)

    def compact(self, column: Column, size: Size | Ints) -> Column:
        sizes = np.broadcast_to(size, (len(column), 2)).tolist()
        return mask_array(mask and mask.to_rle(*own) for mask, own in zip(column, sizes, strict=True))

    def nbytes(self, column: Column) -> int:
        return sum(_OBJECT_BYTES + mask.nbytes for mask in column if mask)


MASKS = Masks()


def _parsed(value: CocoRle | list[list[float]] | None, size: Size) -> Rle | None:
    """From COCO's run lengths or rings. Where `size` is zeros, which is unknown, rings cannot be filled."""
    if isinstance(value, dict):
        stated = tuple(value["size"])
        if (stated == size or not size[0]) and min(stated) > 0 and (mask := checked_rle(value["counts"], *stated)):
            return mask
    elif not (value and size[0]):
        return None
    elif all(len(ring) >= 6 and len(ring) % 2 == 0 for ring in value):
        rings = (np.array(ring, float).reshape(-1, 2).clip(-max(size), 2 * max(size)) for ring in value)
        return Polygons(tuple(rings)).to_rle(*size)
    raise ValueError(f"a mask is damaged, or is not for {size[1]} x {size[0]} pixels")


def _contours(patch: Patch) -> Sequence[Any]:
    import cv2

    inside = np.ascontiguousarray(patch.bitmap).view(np.uint8)
    return cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0] if inside.any() else ()


def _tint(region: Pixels, patch: Patch, colour: Colour, line: int) -> None:
    import cv2

    blend = np.column_stack([0.6 * np.eye(3), 0.4 * np.array(colour)])
    cv2.copyTo(cv2.transform(region, blend), np.ascontiguousarray(patch.bitmap).view(np.uint8), region)
    cv2.drawContours(region, _contours(patch), -1, colour, line)


def _warped(mask: Mask, warp: Warp, around: Bounds) -> Patch | None:
    """Tight around what shows of it, which lies within the bounds `around`."""
    import cv2

    shown = warp.bounds or (0, 0, 0, 0)
    (left, top), (right, bottom) = map(max, around[:2], shown[:2]), map(min, around[2:], shown[2:])
    if right <= left or bottom <= top:
        return None
    matrix, sides = shift(-left, -top) @ warp.matrix, (bottom - top, right - left)
    if isinstance(mask, Polygons):
        bitmap = _filled([warp_points(ring, matrix) for ring in mask.rings], *sides)
    else:
        coverage, patch = np.zeros(sides, np.uint8), mask.to_patch(*warp.source_size)
        source = np.pad(patch.bitmap, 1).view(np.uint8) * np.uint8(255)
        warp_pixels(source, matrix @ shift(patch.left - 1, patch.top - 1), coverage)
        bitmap = coverage > 127
    if not warp.upright:
        bitmap &= _filled([np.subtract(warp.corners, (left, top))], *sides)
    x, y, width, height = cv2.boundingRect(bitmap.view(np.uint8))
    return Patch(left + x, top + y, bitmap[y : y + height, x : x + width]) if width else None


def _filled(rings: list[Floats], height: int, width: int) -> Bools:
    """COCO's masks run down columns, so filling with x and y swapped gives rows that need no transposing."""
    return Polygons(tuple(ring[:, ::-1] for ring in rings)).to_rle(width, height).to_bitmap().T
