"""Arithmetic on (N, 4) arrays of x1, y1, x2, y2 in pixels. A pixel i spans i to i + 1."""

import numpy as np

from foveal.geometry.arrays import Floats


def box_sides(boxes: Floats) -> Floats:
    """(N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def box_areas(boxes: Floats) -> Floats:
    sides = box_sides(boxes).clip(min=0)
    areas: Floats = sides[:, 0] * sides[:, 1]
    return areas


def xywh_to_xyxy(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def xyxy_to_xywh(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2], box_sides(boxes)], axis=1)


def clip_boxes(boxes: Floats, window: tuple[float, float, float, float]) -> Floats:
    left, top, right, bottom = window
    return boxes.clip([left, top, left, top], [right, bottom, right, bottom]).astype(boxes.dtype)


def box_intersections(first: Floats, second: Floats) -> Floats:
    """(N, M) areas shared by each of N boxes with each of M."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared: Floats = sides.clip(min=0).prod(axis=2)
    return shared


def box_ious(first: Floats, second: Floats) -> Floats:
    """(N, M) intersections over unions; 0 where both boxes are empty."""
    shared = box_intersections(first, second)
    ious: Floats = shared / (box_areas(first)[:, None] + box_areas(second) - shared).clip(min=1e-12)
    return ious


def warp_points(points: Floats, matrix: Floats) -> Floats:
    """(..., 2) points through a (3, 3) affine or perspective matrix."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    projected: Floats = moved[..., :2] / moved[..., 2:]
    return projected


def warp_boxes(boxes: Floats, matrix: Floats) -> Floats:
    """The hull of each box's four warped corners."""
    corners = warp_points(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), matrix)
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1).astype(boxes.dtype)


class Boxes:
    field, noun, task, metric_key = "boxes", "box", "detect", "bbox"


BOXES = Boxes()
