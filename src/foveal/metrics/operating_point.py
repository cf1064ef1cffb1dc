"""How a detector does at its confidence thresholds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Bools, Ints
from foveal.metrics.matching import MATCH_IOU, Matching, Pairs, flags
from foveal.metrics.thresholds import CANDIDATES, best_common, tally


def rates_by_threshold(matching: Matching) -> dict[float, dict[str, float]]:
    """Precision, recall and F1 where all classes have one threshold."""
    hits, objects, reported = (count.sum(axis=0).tolist() for count in tally(matching))
    return {score: _rates(hits[place], objects[0], reported[place]) for place, score in enumerate(CANDIDATES)}


def operating_point(matching: Matching, classes: ClassMap, thresholds: Thresholds) -> dict[str, Any]:
    """Precision, recall, F1, IoU and confusion of the predictions that reach their thresholds.

    IoU is the mean over hits, misses and false alarms, the last two counting as 0.
    """
    kept, count = thresholds.reached_by(matching.predicted) & ~matching.in_crowd, len(classes)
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
    per_class = {classes.names[index]: rates(slice(index, index + 1)) for index in seen}
    return {
        "score": thresholds.common,
        "best_score": best_common(matching).common,
        "thresholds": dict(zip(classes.names, thresholds.of(np.arange(count)).tolist(), strict=True)),
        "recall_targets": {
            name: {"target": target, "met": per_class.get(name, {}).get("recall", 0) >= target}
            for name, target in thresholds.recall_targets.items()
            if name in classes.names
        },
        **rates(slice(count)),
        "per_class": per_class,
        "confusion": {
            "classes": [classes.names[index] for index in seen],
            "matrix": confusion[np.ix_(shown, shown)].tolist(),
        },
    }


def thresholds_at(point: dict[str, Any]) -> Thresholds:
    """Those that an operating point was measured at. One that Foveal 0.1 stored has only the common one."""
    targets = {name: goal["target"] for name, goal in point.get("recall_targets", {}).items()}
    return Thresholds(point["score"], tuple(point.get("thresholds", {}).values()), targets)


def describe_thresholds(point: dict[str, Any]) -> str:
    """Such as "a confidence of 0.35", to follow "at"."""
    least, most = (pick(thresholds_at(point).by_class, default=point["score"]) for pick in (min, max))
    return f"a confidence of {least:g}" if least == most else f"each class's own threshold, from {least:g} to {most:g}"


def missed_targets(point: dict[str, Any]) -> Iterator[str]:
    for name, goal in point.get("recall_targets", {}).items():
        if not goal["met"]:
            recall = point["per_class"].get(name, {}).get("recall", 0)
            yield f"The recall of {name} is {recall:.3f}, short of its target of {goal['target']:g}."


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
