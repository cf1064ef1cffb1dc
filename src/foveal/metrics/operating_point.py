"""How a detector does at one confidence threshold, and which threshold is best."""

from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.geometry.arrays import Bools, Ints
from foveal.metrics.matching import MATCH_IOU, Matching, Pairs, flags

THRESHOLDS = tuple(round(0.05 * step, 2) for step in range(1, 20))


def rates_by_threshold(matching: Matching) -> dict[float, dict[str, float]]:
    """Precision, recall and F1 at each of the thresholds that the operating point is chosen from."""
    counted, right = matching.scores[~matching.in_crowd], matching.scores[matching.right]
    objects = int((~matching.crowd).sum())
    return {score: _rates(int((right >= score).sum()), objects, int((counted >= score).sum())) for score in THRESHOLDS}


def operating_point(matching: Matching, classes: ClassMap) -> dict[str, Any]:
    """Precision, recall, F1, IoU and confusion at the threshold with the best F1 (the highest, in a tie).

    IoU is the mean over hits, misses and false alarms, the last two counting as 0.
    """
    f1 = {score: rates["f1"] for score, rates in rates_by_threshold(matching).items()}
    # A model that finds nothing has no best threshold; the lowest at least shows what it does.
    best = max(reversed(THRESHOLDS), key=f1.__getitem__) if any(f1.values()) else THRESHOLDS[0]
    kept, count = (matching.scores >= best) & ~matching.in_crowd, len(classes)
    matches = matching.matches.where(kept[matching.matches.predicted])
    matches = matches.take(np.argsort(-matches.ious))  # The sums do not depend on the order of the images.
    confusion = _confusion(matching, kept, matches, count)
    overlap = np.bincount(matching.true.classes[matches.true], matches.ious, count)

    def rates(some: slice) -> dict[str, float]:
        hits, true, predicted = (
            int(part.sum()) for part in (confusion.diagonal()[some], confusion[some], confusion[:, some])
        )
        return _rates(hits, true, predicted) | {"iou": float(overlap[some].sum() / max(1, true + predicted - hits))}

    seen = np.flatnonzero(confusion[:count].any(axis=1) | confusion[:, :count].any(axis=0))
    shown = [*seen, count]
    return {
        "score": best,
        **rates(slice(count)),
        "per_class": {classes.names[index]: rates(slice(index, index + 1)) for index in seen},
        "confusion": {
            "classes": [classes.names[index] for index in seen],
            "matrix": confusion[np.ix_(shown, shown)].tolist(),
        },
    }


def _rates(hits: int, true: int, predicted: int) -> dict[str, float]:
    return {
        "precision": hits / max(1, predicted),
        "recall": hits / max(1, true),
        "f1": 2 * hits / max(1, true + predicted),
    }


def _confusion(matching: Matching, kept: Bools, hits: Pairs, class_count: int) -> Ints:
    """(K + 1, K + 1): rows are true classes, columns predicted ones, and the background is last.

    Only what the hits leave over is paired across classes.
    """
    true, predicted, overlaps = matching.true, matching.predicted, matching.overlaps
    spare, missed = kept & ~matching.right, ~matching.crowd & ~flags(hits.true, len(true))
    confused = overlaps.where(spare[overlaps.predicted] & missed[overlaps.true] & (overlaps.ious >= MATCH_IOU))
    pairs = Pairs.concatenate([hits, matching.assign(matching.in_turn(confused))])
    taken_for = np.full(len(true), class_count)
    taken_for[pairs.true] = predicted.classes[pairs.predicted]
    confusion = np.zeros((class_count + 1, class_count + 1), np.int64)
    np.add.at(confusion, (true.classes[~matching.crowd], taken_for[~matching.crowd]), 1)
    np.add.at(confusion[class_count], predicted.classes[kept & ~flags(pairs.predicted, len(predicted))], 1)
    return confusion
