"""How a detector does at one score threshold, and which threshold is best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.arrays import Bools, Floats, Ints
from foveal.core.boxes import box_areas, box_intersections, box_ious
from foveal.core.classes import ClassMap
from foveal.core.instances import Instances

MATCH_IOU = 0.5
THRESHOLDS = tuple(round(0.05 * step, 2) for step in range(1, 20))


class _Pairs(NamedTuple):
    """Every true and predicted box that overlap enough, whatever their classes, by falling IoU."""

    true: Ints
    predicted: Ints
    ious: Floats


class _Candidates(NamedTuple):
    true_classes: Ints
    predicted_classes: Ints
    scores: Floats
    on_crowd: Bools
    """Predictions that lie mostly inside a crowd region of their class."""
    pairs: _Pairs


class _Outcome(NamedTuple):
    confusion: Ints
    """(K + 1, K + 1): rows are true classes, columns predicted ones, and the background is last."""
    overlap: Floats
    """(K,) the summed IoU of each class's hits."""

    def rates(self, classes: slice) -> dict[str, float]:
        hits = self.confusion.diagonal()[classes].sum()
        true, predicted = self.confusion[classes].sum(), self.confusion[:, classes].sum()
        return {
            "precision": float(hits / max(1, predicted)),
            "recall": float(hits / max(1, true)),
            "f1": float(2 * hits / max(1, true + predicted)),
            "iou": float(self.overlap[classes].sum() / max(1, true + predicted - hits)),
        }


def rates_by_threshold(
    truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap
) -> dict[float, dict[str, float]]:
    """Precision, recall, F1 and IoU at each of the thresholds that the operating point is chosen from."""
    return _sweep(_candidates(truth, found), len(classes))


def operating_point(truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap) -> dict[str, Any]:
    """Precision, recall, F1, IoU and confusion at the threshold with the best F1 (the highest, in a tie).

    IoU is the mean over hits, misses and false alarms, the last two counting as 0.
    """
    candidates, count = _candidates(truth, found), len(classes)
    f1 = {score: rates["f1"] for score, rates in _sweep(candidates, count).items()}
    # A model that finds nothing has no best threshold; the lowest at least shows what it does.
    best = max(reversed(THRESHOLDS), key=f1.__getitem__) if any(f1.values()) else THRESHOLDS[0]
    outcome = _outcome(candidates, best, count)
    seen = np.flatnonzero(outcome.confusion[:count].any(axis=1) | outcome.confusion[:, :count].any(axis=0))
    shown = [*seen, count]
    return {
        "score": best,
        **outcome.rates(slice(count)),
        "per_class": {classes.names[index]: outcome.rates(slice(index, index + 1)) for index in seen},
        "confusion": {
            "classes": [classes.names[index] for index in seen],
            "matrix": outcome.confusion[np.ix_(shown, shown)].tolist(),
        },
    }


def _sweep(candidates: _Candidates, class_count: int) -> dict[float, dict[str, float]]:
    return {score: _outcome(candidates, score, class_count).rates(slice(class_count)) for score in THRESHOLDS}


def _candidates(truth: Sequence[Instances], found: Sequence[Instances]) -> _Candidates:
    images, true_before, predicted_before = [], 0, 0
    for labelled, guessed in zip(truth, found, strict=True):
        crowd = np.zeros(len(labelled), bool) if labelled.crowd is None else labelled.crowd
        scores = np.ones(len(guessed), np.float32) if guessed.scores is None else guessed.scores
        sure = scores >= THRESHOLDS[0]
        boxes, classes = guessed.boxes[sure], guessed.classes[sure]
        inside = box_intersections(boxes, labelled.boxes[crowd]) >= MATCH_IOU * box_areas(boxes)[:, None]
        on_crowd = (inside & (classes[:, None] == labelled.classes[crowd])).any(axis=1)
        ious = box_ious(labelled.boxes[~crowd], boxes)
        rows, columns = np.nonzero(ious >= MATCH_IOU)
        pairs = rows + true_before, columns + predicted_before, ious[rows, columns]
        images.append((labelled.classes[~crowd], classes, scores[sure], on_crowd, *pairs))
        true_before, predicted_before = true_before + len(ious), predicted_before + len(boxes)
    true_classes, classes, scores, on_crowd, rows, columns, ious = map(np.concatenate, zip(*images, strict=True))
    order = np.argsort(-ious, kind="stable")
    return _Candidates(true_classes, classes, scores, on_crowd, _Pairs(rows[order], columns[order], ious[order]))


def _match(pairs: _Pairs, open_pairs: Ints) -> Ints:
    """Greedy matching, in rounds: a pair that is the best of both its boxes would be taken in any order."""
    taken = [open_pairs[:0]]
    while len(open_pairs):
        true, predicted = pairs.true[open_pairs], pairs.predicted[open_pairs]
        best = np.intersect1d(np.unique(true, return_index=True)[1], np.unique(predicted, return_index=True)[1])
        taken.append(open_pairs[best])
        open_pairs = open_pairs[~np.isin(true, true[best]) & ~np.isin(predicted, predicted[best])]
    return np.concatenate(taken)


def _outcome(candidates: _Candidates, threshold: float, class_count: int) -> _Outcome:
    pairs, kept = candidates.pairs, candidates.scores >= threshold
    matches = _match(pairs, np.flatnonzero(kept[pairs.predicted]))
    true, predicted = pairs.true[matches], pairs.predicted[matches]
    taken_for = np.full(len(candidates.true_classes), class_count)
    taken_for[true] = candidates.predicted_classes[predicted]
    false_alarms = kept & ~candidates.on_crowd
    false_alarms[predicted] = False
    confusion = np.zeros((class_count + 1, class_count + 1), np.int64)
    np.add.at(confusion, (candidates.true_classes, taken_for), 1)
    np.add.at(confusion[class_count], candidates.predicted_classes[false_alarms], 1)
    classes = candidates.true_classes[true]
    overlap = np.bincount(classes, pairs.ious[matches] * (classes == taken_for[true]), class_count)
    return _Outcome(confusion, overlap.astype(np.float64))
