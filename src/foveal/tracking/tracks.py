"""Tracked boxes in flat arrays, and how those of a result overlap the true ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_ious

EPSILON = float(np.finfo(float).eps)
MATCH_IOU = 0.5 - EPSILON


class Tracks(NamedTuple):
    """The N boxes of one sequence."""

    frames: Ints
    ids: Ints
    boxes: Floats
    """(N, 4) x1, y1, x2, y2."""
    classes: Ints

    @classmethod
    def joined(cls, parts: Sequence["Tracks"]) -> "Tracks":
        nothing = np.zeros(0, np.int64)
        return cls(*map(np.concatenate, zip((nothing, nothing, np.zeros((0, 4)), nothing), *parts, strict=True)))

    def only(self, which: Bools | Ints) -> "Tracks":
        return Tracks(self.frames[which], self.ids[which], self.boxes[which], self.classes[which])

    def as_one_class(self) -> "Tracks":
        """Some files count each class's tracks from the start. Their ids are then made to differ."""
        merged = self._replace(classes=np.zeros_like(self.classes))
        if merged.first_repeat() is None:
            return merged
        _, ids = np.unique(np.stack([self.ids, self.classes]), return_inverse=True, axis=1)
        return merged._replace(ids=ids.ravel())

    def first_repeat(self) -> int | None:
        """The first row with the frame, id and class of an earlier one."""
        keys = np.stack([self.frames, self.ids, self.classes])
        order = np.lexsort(keys)
        repeats = order[1:][(np.diff(keys[:, order]) == 0).all(axis=0)]
        return int(repeats.min()) if len(repeats) else None


def frame_overlaps(truth: Tracks, found: Tracks) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For each frame that has both, in order: its T true rows, its F found rows, and their (T, F) IoUs."""
    shared = np.intersect1d(truth.frames, found.frames)
    for ours, theirs in zip(_rows_by_frame(truth, shared), _rows_by_frame(found, shared), strict=True):
        yield ours, theirs, box_ious(truth.boxes[ours], found.boxes[theirs])


def best_pairs(gains: Floats) -> tuple[Ints, Ints]:
    """The rows and columns of the pairing with the greatest total, without the pairs that gain nothing."""
    rows, columns = linear_sum_assignment(-gains)
    useful = gains[rows, columns] > EPSILON
    return rows[useful], columns[useful]


def on_distractors(found: Tracks, labelled: Tracks, distracting: Bools) -> Bools:
    """(F,) MOTChallenge's rule: which results pair with a distractor when they are matched to all labelled boxes."""
    excused = np.zeros(len(found.ids), bool)
    if distracting.any():
        for ours, theirs, ious in frame_overlaps(labelled, found):
            rows, columns = best_pairs(ious * (ious >= MATCH_IOU))
            excused[theirs[columns]] = distracting[ours[rows]]
    return excused


def _rows_by_frame(tracks: Tracks, frames: Ints) -> Iterator[Ints]:
    order = np.argsort(tracks.frames, kind="stable")
    starts, stops = (np.searchsorted(tracks.frames[order], frames, side) for side in ("left", "right"))
    return (order[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))
