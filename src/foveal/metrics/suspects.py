"""Likely label mistakes: confident predictions that the labels lack or contradict."""

from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.metrics.matching import MATCH_IOU, NONE, PREDICTIONS_AT_ONCE, Matching

_PART_SHARE = 0.8
_PART_WEIGHT = 0.5
"""Of a prediction that lies inside a label of its class, or around one: mostly a part or a group, not a new object."""


class Suspect(NamedTuple):
    suspicion: float
    """From 0 to 1: the prediction's confidence, less what speaks for the labels."""
    image: int
    prediction: int
    label: int
    """The object whose class it contradicts, or `NONE` where nothing is labelled."""


def find_suspects(matching: Matching, least_score: float) -> list[Suspect]:
    """One for each place, the likeliest first. The matching is by boxes."""
    scores, overlaps = matching.scores, matching.overlaps
    same, close = matching.same_class, overlaps.ious >= MATCH_IOU
    support = np.zeros(len(matching.true))
    np.maximum.at(support, overlaps.true[same & close], scores[overlaps.predicted[same & close]])
    confirmed = matching.nearest(same & close)[0] != NONE
    contradicted = matching.nearest(~same & close & ~matching.crowd[overlaps.true])[0]

    confident = np.flatnonzero(scores >= least_score)
    confident = confident[np.lexsort((-scores[confident], matching.predicted_images[confident]))]
    suspicion = np.zeros(len(scores))
    for in_image in np.split(confident, np.flatnonzero(np.diff(matching.predicted_images[confident])) + 1):
        boxes, unconfirmed = matching.predicted.boxes[in_image], np.flatnonzero(~confirmed[in_image])
        for first in range(0, len(unconfirmed), PREDICTIONS_AT_ONCE):
            places = unconfirmed[first : first + PREDICTIONS_AT_ONCE]
            rows, before = in_image[places], np.arange(len(boxes)) < places[:, None]
            is_top_there = ~((box_ious(boxes[places], boxes) >= MATCH_IOU) & before).any(axis=1)
            suspicion[rows] = scores[rows] * is_top_there * _novelty(matching, rows, support)
            mislabelled = rows[is_top_there & (contradicted[rows] != NONE)]
            suspicion[mislabelled] = scores[mislabelled] - support[contradicted[mislabelled]]
    rows = np.argsort(-suspicion, kind="stable")[: (suspicion > 0).sum()]
    columns = suspicion[rows], matching.predicted_images[rows], rows, contradicted[rows]
    return list(map(Suspect, *(column.tolist() for column in columns)))


def _novelty(matching: Matching, rows: Ints, support: Floats) -> Floats:
    """For predictions in one image, how unlikely it is that each is only a poor box for one of its labels."""
    image, boxes = matching.predicted_images[rows[0]], matching.predicted.boxes[rows]
    labels = slice(*np.searchsorted(matching.true_images, [image, image + 1]))
    labelled = matching.true.boxes[labels]
    alike = matching.predicted.classes[rows, None] == matching.true.classes[labels]
    # A label that a confident prediction of its own has found is a neighbour, and explains less.
    explained = (box_ious(boxes, labelled) * (1 - support[labels] / 2)).max(axis=1, initial=0)
    smaller = np.minimum(box_areas(boxes)[:, None], box_areas(labelled))
    nested = (box_intersections(boxes, labelled) >= _PART_SHARE * smaller) & alike
    return np.asarray((1 - explained) * np.where(nested.any(axis=1), _PART_WEIGHT, 1))
