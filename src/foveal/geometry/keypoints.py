"""Keypoints as a geometry: (N, K, 3) x, y and a weight, for the K points of a skeleton.

A label's weight is COCO's visibility: 0 unlabelled, 1 hidden, 2 visible. A prediction's is its confidence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.geometry.arrays import Bools, Colour, Column, Floats, Ints, Pixels, Size
from foveal.geometry.boxes import box_areas, box_sides
from foveal.geometry.protocol import Geometry
from foveal.geometry.skeleton import USUAL_SIGMA, Skeleton
from foveal.geometry.strokes import draw_dot, draw_line
from foveal.geometry.warps import Warp, warp_points

DRAWN_FROM = 0.25
"""The confidence below which a point is not drawn."""
_EDGE_SLACK = 1e-3
_OFF_CENTRE = 0.2
"""Of a box's long side. A point that lies nearer its centre says little of where the object heads."""


class Keypoints(Geometry):
    field, noun, task, metric_key = "keypoints", "keypoint", "pose", "keypoints"
    dtype, shape, outlines = np.float32, (None, 3), False
    json_key, measure, scored_per_image = "keypoints", "OKS", 20

    def __init__(self, skeleton: Skeleton | None = None) -> None:
        self.skeleton = skeleton

    def of(self, skeleton: Skeleton | None) -> "Keypoints":
        return Keypoints(skeleton)

    @property
    def constants(self) -> dict[str, Any]:
        return (
            {"sigmas": dict(zip(self.skeleton.names, self.skeleton.oks_sigmas, strict=True))} if self.skeleton else {}
        )

    @property
    def can_mirror(self) -> bool:
        return bool(self.skeleton and self.skeleton.pairs)

    def present(self, column: Column) -> Bools:
        return np.asarray((column[..., 2] > 0).any(axis=1))

    def absent(self, count: int, like: Column | None = None) -> Column:
        return np.zeros((count, len(self.skeleton or ()) if like is None else like.shape[1], 3), np.float32)

    def warp(self, column: Column, warp: Warp, boxes: Floats) -> Column:
        """A label's point that no longer shows becomes unlabelled. A prediction's is kept within the image."""
        points, corner = warp_points(column[..., :2], warp.matrix), warp.size[::-1]
        moved = np.concatenate([points.clip(0, corner), column[..., 2:]], axis=2, dtype=np.float32)
        if warp.restores:
            return moved
        shows = _within(column[..., :2], warp.window) & _within(points, (0, 0, *corner)) & (column[..., 2] > 0)
        moved[~shows] = 0
        return moved[:, self.skeleton.mirrored] if self.skeleton and warp.mirrors else moved

    def headings(self, column: Column, boxes: Floats) -> Floats:
        """Of each point from its box's centre."""
        x, y = (column[..., :2] - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2).transpose(2, 0, 1)
        telling = (column[..., 2] > 0) & (np.hypot(x, y) > _OFF_CENTRE * box_sides(boxes).max(axis=1, keepdims=True))
        angles = np.where(telling, np.arctan2(y, x), np.nan)
        return np.hstack([angles, 2 * angles])

    def bounds(self, column: Column) -> Floats:
        points, labelled = column[..., :2], column[..., 2:] > 0
        least, most = points.min(1, where=labelled, initial=np.inf), points.max(1, where=labelled, initial=-np.inf)
        return np.where(self.present(column)[:, None], np.hstack([least, most]), 0)

    def areas(self, column: Column, sizes: Size | Ints) -> Floats:
        return box_areas(self.bounds(column).astype(np.float64))

    def similarity(
        self,
        found: Column,
        true: Column,
        size: Size,
        crowd: Bools,
        areas: Floats | None = None,
        boxes: Floats | None = None,
    ) -> Floats:
        """OKS. As in COCO, distances to an object with no labelled point are to its box, grown by its size."""
        boxes = (self.bounds(true) if boxes is None else boxes).astype(np.float64)
        areas = box_areas(boxes) if areas is None else areas.astype(np.float64)
        points, has_points, sides = found[:, None, :, :2].astype(np.float64), self.present(true), box_sides(boxes)
        nearest = points.clip((boxes[:, :2] - sides)[:, None], (boxes[:, 2:] + sides)[:, None])
        squares = np.square(points - np.where(has_points[:, None, None], true[..., :2], nearest)).sum(axis=3)
        sigmas = np.array(self.skeleton.oks_sigmas if self.skeleton else USUAL_SIGMA)
        alike = np.exp(-squares / (2 * np.square(2 * sigmas) * (areas[:, None] + np.spacing(1))))
        counted = (true[..., 2] > 0) | ~has_points[:, None]
        return np.asarray((alike * counted).sum(axis=2) / counted.sum(axis=1))

    def join(self, pieces: Column, size: Size) -> Floats:
        """Each point from the piece that is surest of it."""
        return np.asarray(pieces[pieces[..., 2].argmax(axis=0), np.arange(pieces.shape[1])])

    def between(self, start: Column, end: Column, share: float) -> Column:
        return np.dstack([(start + share * (end - start))[..., :2], np.minimum(start, end)[..., 2]])

    def draw(self, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
        """The first point is white, so that the two ends of an object can be told apart."""
        for entry, colour in zip(column, colours, strict=True):
            for link in self._links(entry):
                draw_line(pixels, link, colour, 2 * line)
            for point in np.flatnonzero(entry[:, 2] >= DRAWN_FROM).tolist():
                draw_dot(pixels, entry[point, :2], colour if point else (255, 255, 255), max(2.0, 4 * line))

    def rings(self, entry: Any, size: Size) -> list[Floats]:
        if not len(points := entry[entry[:, 2] >= DRAWN_FROM, :2]):
            return []
        diamond = max(1.0, np.ptp(points, axis=0).max() / 30) * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        return [*self._links(entry), *(points[:, None] + diamond)]

    def to_json(self, column: Column, sizes: Size | Ints) -> list[Any]:
        return list(column.astype(float).round(3).tolist())

    def from_json(self, values: Sequence[Any], size: Size) -> Column:
        count = len(self.skeleton or next(filter(None, values), ()))
        if wrong := next((value for value in values if value and len(value) != count), None):
            raise ValueError(f"an object has {len(wrong)} keypoints, but the labels have {count}")
        return np.array([value or np.zeros((count, 3)) for value in values], np.float32).reshape(len(values), count, 3)

    def _links(self, entry: Floats) -> list[Floats]:
        ends = (entry[list(link)] for link in (self.skeleton.links if self.skeleton else ()))
        return [pair[:, :2] for pair in ends if pair[:, 2].min() >= DRAWN_FROM]


KEYPOINTS = Keypoints()


def renamed_points(column: Floats, source: Skeleton, target: Skeleton) -> Floats:
    """In the columns of another skeleton. Points that the source lacks are unlabelled."""
    return np.pad(column, ((0, 0), (0, 1), (0, 0)))[:, target.counterparts_in(source)]


def _within(points: Floats, window: Sequence[float]) -> Bools:
    least, most = np.subtract(window[:2], _EDGE_SLACK), np.add(window[2:], _EDGE_SLACK)
    return np.asarray(((points >= least) & (points <= most)).all(axis=-1))
