"""`Detector.select` and `Head.revise` in NumPy, for a runtime that cannot rank. P candidates, K classes, N objects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foveal.core.limits import CANDIDATES_PER_OBJECT, LOW_CONFIDENCE, ROTATED_MAX_IOU, ROTATED_RIVALS, THINNING
from foveal.geometry import ROTATED_BOXES, Geometry
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_ious, box_sides
from foveal.geometry.rotated import hulls_of, rotated_ious
from foveal.models.heads.decoders import DROPPED, Revision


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


def survivors(boxes: Floats, classes: Ints, max_iou: float, most: int | None) -> Ints:
    """(N,) the rows that NMS within each class keeps, of boxes that come by falling confidence."""
    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) != most:
        kept.append(best := waiting[0])
        waiting = waiting[1:]
        waiting = waiting[(classes[waiting] != classes[best]) | (box_ious(boxes[[best]], boxes[waiting])[0] <= max_iou)]
    return np.array(kept, np.int64)


def _revise_rotated(values: Floats, classes: Ints, scores: Floats) -> Revision[Floats]:
    values, scores = values[:, :5], scores * values[:, 5]
    ranks = np.argsort(-scores, kind="stable").argsort()
    distances = np.square(values[:, None, :2] - values[:, :2]).sum(axis=2)
    distances[(classes[:, None] != classes) | (ranks[:, None] <= ranks)] = np.inf
    rivals = np.argsort(distances, axis=1, kind="stable")[:, :ROTATED_RIVALS]
    overlaps = rotated_ious(values[:, None], values[rivals]) > ROTATED_MAX_IOU
    is_copy = (overlaps & np.isfinite(np.take_along_axis(distances, rivals, axis=1))).any(axis=1)
    return Revision(values, hulls_of(values), np.where(is_copy, DROPPED, scores))


REVISIONS: dict[Geometry, Callable[[Floats, Ints, Floats], Revision[Floats]]] = {ROTATED_BOXES: _revise_rotated}
"""For each head that has a `revise`."""
