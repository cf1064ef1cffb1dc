"""Fits a detector's confidence thresholds to labelled images."""

import math
from collections.abc import Mapping

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Floats, Ints
from foveal.metrics.matching import Matching

CANDIDATES = tuple(round(0.05 * step, 2) for step in range(1, 20))
LEAST_FOR_RECALL = 0.05
"""Scoring keeps only an image's top predictions, so the precision of a lower threshold would not be known."""
_PRIOR_OBJECTS = 50
"""A class with this many objects has as much say in its threshold as all the classes together."""


def best_common(matching: Matching) -> Thresholds:
    """One threshold for all classes: that with the best F1, and the highest in a tie."""
    f1 = _f1(*(count.sum(axis=0) for count in tally(matching)))
    # A model that finds nothing has no best threshold; the lowest at least shows what it does.
    return Thresholds(CANDIDATES[np.flatnonzero(f1 == f1.max())[-1] if f1.any() else 0])


def fit_thresholds(matching: Matching, classes: ClassMap, recall_targets: Mapping[str, float]) -> Thresholds:
    """Each class's has the best blend of its own F1 and that of all, unless the class has a recall to reach.

    No class may gain at the cost of the whole, as a weak one would by a flood of false alarms.
    """
    common = best_common(matching).common
    hits, objects, reported = tally(matching, len(classes))
    start, overall = CANDIDATES.index(common), _f1(hits.sum(axis=0), objects.sum(), reported.sum(axis=0))
    blend = objects * _f1(hits, objects, reported) + _PRIOR_OBJECTS * overall
    # The overall F1 rises with a change in one class exactly if this does.
    worth = 2 * hits - overall[start] * reported
    blend[worth < worth[:, start, None]] = -1
    nearest_first = np.argsort(np.abs(np.arange(len(CANDIDATES)) - start), kind="stable")
    fitted = [CANDIDATES[index] for index in nearest_first[blend[:, nearest_first].argmax(axis=1)]]
    for name, target in recall_targets.items():
        index = classes.names.index(name)
        fitted[index] = _for_recall(matching, index, objects[index].item(), target) or fitted[index]
    return Thresholds(common, tuple(fitted), dict(recall_targets))


def tally(matching: Matching, class_count: int = 1) -> tuple[Ints, Ints, Ints]:
    """For K classes or more: the (K, T) hits, (K, 1) objects and (K, T) predictions at each of the T candidates."""
    true, classes = matching.true.classes[~matching.crowd], matching.predicted.classes
    count = max(class_count, true.max(initial=0) + 1, classes.max(initial=0) + 1)
    reached = matching.scores >= np.array(CANDIDATES, np.float32)[:, None]
    hits, reported = (
        np.stack([np.bincount(classes[row & among], minlength=count) for row in reached], axis=1)
        for among in (matching.right, ~matching.in_crowd)
    )
    return hits, np.bincount(true, minlength=count)[:, None], reported


def _f1(hits: Ints, objects: Ints, reported: Ints) -> Floats:
    return np.asarray(2 * hits / np.maximum(1, objects + reported))


def _for_recall(matching: Matching, index: int, objects: int, target: float) -> float | None:
    """The most precise threshold that reaches the target, or else the most recall. None if nothing is found."""
    usable = (matching.predicted.classes == index) & ~matching.in_crowd & (matching.scores >= LEAST_FOR_RECALL)
    scores, hit_scores = np.sort(matching.scores[usable]), np.sort(matching.scores[usable & matching.right])[::-1]
    if not len(hit_scores):
        return None
    # A new object outscores the k-th of n with a chance of k / (n + 1), as in conformal prediction.
    needed = min(math.ceil(round(target * (objects + 1), 6)), len(hit_scores))
    precision = np.arange(1, len(hit_scores) + 1) / (len(scores) - np.searchsorted(scores, hit_scores))
    last = np.flatnonzero(precision == precision[needed - 1 :].max())[-1]
    return math.floor(1000 * float(hit_scores[last])) / 1000
