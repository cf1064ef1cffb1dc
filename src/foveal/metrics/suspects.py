"""Likely label mistakes: sure predictions that the labels lack or contradict."""

from typing import NamedTuple

import numpy as np

from foveal.core.arrays import Floats, Ints
from foveal.core.boxes import box_areas, box_intersections, box_ious
from foveal.metrics.matching import NONE, Matching
from foveal.metrics.operating_point import MATCH_IOU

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
    suspects = []
    for rows in np.split(sure, np.flatnonzero(np.diff(matching.predicted_images[sure])) + 1):
        boxes = matching.predicted.boxes[rows]
        for place in np.flatnonzero(~confirmed[rows]):
            if (box_ious(boxes[place : place + 1], boxes[:place]) >= MATCH_IOU).any():
                continue
            row = int(rows[place])
            image, label, score = int(matching.predicted_images[row]), int(contradicted[row]), float(scores[row])
            suspicion = score * _novelty(matching, row, support) if label == NONE else score - float(support[label])
            if suspicion > 0:
                suspects.append(Suspect(suspicion, image, row, label))
    return sorted(suspects, key=lambda suspect: -suspect.suspicion)


def _novelty(matching: Matching, row: int, support: Floats) -> float:
    """How unlikely it is that a prediction is only a poor box for one of its image's labels."""
    image, box = matching.predicted_images[row], matching.predicted.boxes[row : row + 1]
    labels: Ints = np.arange(*np.searchsorted(matching.true_images, [image, image + 1]))
    boxes, alike = matching.true.boxes[labels], matching.true.classes[labels] == matching.predicted.classes[row]
    # A label that a sure prediction of its own has found is a neighbour, and explains less.
    explained = (box_ious(box, boxes)[0] / MATCH_IOU * (1 - support[labels] / 2)).max(initial=0)
    nested = box_intersections(box, boxes)[0] >= _PART_SHARE * np.minimum(box_areas(box), box_areas(boxes))
    return float(max(0, 1 - explained / 2) * (_PART_WEIGHT if (nested & alike).any() else 1))
