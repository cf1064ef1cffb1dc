"""Arithmetic on (N, 4) arrays of x1, y1, x2, y2 in pixels. A pixel i spans i to i + 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import mask as coco_mask

from foveal.geometry.arrays import Bools, Bounds, Colour, Column, Floats, Ints, Pixels, Size, Window
from foveal.geometry.protocol import Geometry
from foveal.geometry.warps import Warp


def box_sides(boxes: Floats) -> Floats:
    """(N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def box_areas(boxes: Floats) -> Floats:
    sides = np.maximum(box_sides(boxes), 0)
    areas: Floats = sides[:, 0] * sides[:, 1]
    return areas


def xywh_to_xyxy(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def xyxy_to_xywh(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2], box_sides(boxes)], axis=1)


def clip_boxes(boxes: Floats, window: Window) -> Floats:
    return _clipped(boxes, window).astype(boxes.dtype)


def _clipped(boxes: Floats, window: Window) -> Floats:
    clipped: Floats = np.minimum(np.maximum(boxes, window[:2] * 2), window[2:] * 2)
    return clipped


def centred_in(boxes: Floats, window: Window) -> Bools:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.asarray(((centres > window[:2]) & (centres < window[2:])).all(axis=1))


def box_intersections(first: Floats, second: Floats) -> Floats:
    """(N, M) areas shared by each of N boxes with each of M."""
    widths = np.minimum(first[:, 2, None], second[:, 2]) - np.maximum(first[:, 0, None], second[:, 0])
    heights = np.minimum(first[:, 3, None], second[:, 3]) - np.maximum(first[:, 1, None], second[:, 1])
    shared: Floats = np.maximum(widths, 0) * np.maximum(heights, 0)
    return shared


def box_ious(first: Floats, second: Floats) -> Floats:
    """(N, M) intersections over unions; 0 where both boxes are empty."""
    shared = box_intersections(first, second)
    ious: Floats = shared / (box_areas(first)[:, None] + box_areas(second) - shared).clip(min=1e-12)
    return ious


class Boxes(Geometry):
    """Every object has one. Of an object that a warp leaves out, it is empty."""

    field, noun, task, metric_key = "boxes", "box", "detect", "bbox"
    dtype, shape, outlines = np.float32, (4,), True

    def present(self, column: Column) -> Bools:
        return np.ones(len(column), bool)

    def absent(self, count: int, like: Column | None = None) -> Column:
        return np.zeros((count, 4), np.float32)

    def warp(self, column: Column, warp: Warp, boxes: Floats | None = None) -> Column:
        cut = column if warp.restores else _clipped(column, warp.window)
        moved = _clipped(warp.hulls(cut), (0, 0, warp.size[1], warp.size[0])).astype(np.float32)
        if not warp.upright:  # The hull of a line has an area.
            moved[(box_sides(cut) <= 0).any(axis=1)] = 0
        return moved

    def bounds(self, column: Column) -> Floats:
        return column

    def areas(self, column: Column, sizes: Size | Ints) -> Floats:
        return box_areas(column.astype(np.float64))

    def similarity(
        self,
        found: Column,
        true: Column,
        size: Size,
        crowd: Bools,
        areas: Floats | None = None,
        boxes: Floats | None = None,
    ) -> Floats:
        rows, columns = (xyxy_to_xywh(boxes.astype(np.float64)) for boxes in (found, true))
        return np.reshape(coco_mask.bbox_iou(rows, columns, crowd.tolist()), (len(found), len(true)))

    def join(self, pieces: Column, size: Size | None = None) -> Floats:
        if len(pieces) == 1:
            return np.asarray(pieces[0])
        return np.concatenate([pieces[:, :2].min(axis=0), pieces[:, 2:].max(axis=0)])

    def overlap(self, first: Column, second: Column, window: Bounds) -> float:
        return float(box_ious(*(clip_boxes(self.join(pieces)[None], window) for pieces in (first, second)))[0, 0])

    def between(self, start: Column, end: Column, share: float) -> Column:
        return start + share * (end.astype(np.float64) - start)

    def draw(self, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
        """Twice as thick as outlines, inside the box, and the first on top."""
        for box, colour in zip(column[::-1].astype(int).tolist(), reversed(colours), strict=True):
            left, top, right, bottom = (max(0, edge) for edge in box)
            inside, edge = pixels[top : max(top + 1, bottom), left : max(left + 1, right)], max(1, round(2 * line))
            inside[:edge] = inside[-edge:] = inside[:, :edge] = inside[:, -edge:] = colour

    def to_json(self, column: Column, sizes: Size | Ints) -> list[Any]:
        return list(column.astype(float).round(3).tolist())

    def from_json(self, values: Sequence[Any], size: Size) -> Column:
        return np.array([box or (0, 0, 0, 0) for box in values], np.float32).reshape(-1, 4)


BOXES = Boxes()
