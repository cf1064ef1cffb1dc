"""`Detector.select` in NumPy, for a runtime that cannot rank. P candidates, K classes, N objects."""

from typing import NamedTuple

import numpy as np

from foveal.core.limits import CANDIDATES_PER_OBJECT, LOW_CONFIDENCE, THINNING
from foveal.geometry import BOXES, Geometry
from foveal.geometry.arrays import Column, Floats, Ints
from foveal.geometry.boxes import box_sides


class Pairs(NamedTuple):
    """Of a candidate and a class, by falling confidence."""

    sources: Ints
    classes: Ints
    scores: Floats

    def take(self, rows: Ints | slice) -> "Pairs":
        return Pairs(self.sources[rows], self.classes[rows], self.scores[rows])

    def thinned(self, limit: int | None) -> "Pairs":
        return self.take(slice(limit and max(limit // THINNING, int((self.scores >= LOW_CONFIDENCE).sum()))))


def ranked(boxes: Floats, scores: Floats, min_score: float, limit: int | None) -> Pairs:
    """Those of (P, 4) boxes with (P, K) scores that enter NMS."""
    sources, classes = np.nonzero((scores >= min_score) & (box_sides(boxes) > 0).all(axis=1, keepdims=True))
    pairs = Pairs(sources, classes, scores[sources, classes])
    return pairs.take(np.argsort(-pairs.scores, kind="stable")[: limit and CANDIDATES_PER_OBJECT * limit])


def survivors(shapes: Column, classes: Ints, max_iou: float, most: int | None, geometry: Geometry = BOXES) -> Ints:
    """(N,) the rows that NMS within each class keeps, of shapes that come by falling confidence."""
    kept: list[int] = []
    waiting = np.arange(len(shapes))
    while len(waiting) and len(kept) != most:
        kept.append(best := waiting[0])
        waiting = waiting[1:]
        if len(rivals := np.flatnonzero(classes[waiting] == classes[best])):
            ious = geometry.similarity(shapes[waiting[rivals]], shapes[[best]], (0, 0), np.zeros(1, bool))
            waiting = np.delete(waiting, rivals[ious[:, 0] > max_iou])
    return np.array(kept, np.int64)
