"""Likely label mistakes: sure predictions that the labels lack or contradict."""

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
    """From 0 to 1: the prediction's score, less what speaks for the labels."""
    image: int
    prediction: int
    label: int
    """The object whose class it contradicts, or `NONE` where nothing is labelled."""


def find_suspects(matching: Matching, least_score: float) -> list[Suspect]:
    """One for each place, the likeliest first. The matching is by boxes."""
    scores, overlaps = matching.scores, matching.overlaps
    agreeing, close = matching.agreeing(), overlaps.ious >= MATCH_IOU
    support = np.zeros(len(matching.true))
    np.maximum.at(support, overlaps.true[agreeing & close], scores[overlaps.predicted[agreeing & close]])
    confirmed = matching.nearest(agreeing & close)[0] != NONE
    contradicted = matching.nearest(~agreeing & close & ~matching.crowd[overlaps.true])[0]

    sure = np.flatnonzero(scores >= least_score)
    sure = sure[np.lexsort((-scores[sure], matching.predicted_images[sure]))]
    suspicion = np.zeros(len(scores))
    for in_image in np.split(sure, np.flatnonzero(np.diff(matching.predicted_images[sure])) + 1):
        boxes, doubtful = matching.predicted.boxes[in_image], np.flatnonzero(~confirmed[in_image])
        for first in range(0, len(doubtful), PREDICTIONS_AT_ONCE):
            places = doubtful[first : first + PREDICTIONS_AT_ONCE]
            rows, surer = in_image[places], np.arange(len(boxes)) < places[:, None]
            is_surest_there = ~((box_ious(boxes[places], boxes) >= MATCH_IOU) & surer).any(axis=1)
            suspicion[rows] = scores[rows] * is_surest_there * _novelty(matching, rows, support)
            mislabelled = rows[is_surest_there & (contradicted[rows] != NONE)]
            suspicion[mislabelled] = scores[mislabelled] - support[contradicted[mislabelled]]
    rows = np.argsort(-suspicion, kind="stable")[: (suspicion > 0).sum()]
    columns = suspicion[rows], matching.predicted_images[rows], rows, contradicted[rows]
    return list(map(Suspect, *(column.tolist() for column in columns)))


def _novelty(matching: Matching, rows: Ints, support: Floats) -> Floats:
    """For predictions in one image, how unlikely it is that each is only a poor box for one of its labels."""
    image, boxes = matching.predicted_images[rows[0]], matching.predicted.boxes[rows]
    labels = slice(*np.searchsorted(matching.true_images, [image, image + 1]))
    labelled, alike = (
        matching.true.boxes[labels],
        matching.predicted.classes[rows, None] == matching.true.classes[labels],
    )
    # A label that a sure prediction of its own has found is a neighbour, and explains less.
    explained = (box_ious(boxes, labelled) * (1 - support[labels] / 2)).max(axis=1, initial=0)
    smaller = np.minimum(box_areas(boxes)[:, None], box_areas(labelled))
    nested = (box_intersections(boxes, labelled) >= _PART_SHARE * smaller) & alike
    return np.asarray((1 - explained) * np.where(nested.any(axis=1), _PART_WEIGHT, 1))
