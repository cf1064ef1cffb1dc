"""COCO's average precision and recall (Lin et al., 2014) of any geometry, equal to pycocotools'."""

from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.metrics.matching import COCO_DETECTIONS, Matching, flags

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_AREAS = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}


def coco_scores(matching: Matching, classes: ClassMap) -> dict[str, Any]:
    """Scores overall, by size and by class. One that no true object falls under is None.

    `max_detections` predictions of a class in an image count, though `AR1`, `AR10` and `AR100` keep to their own.
    """
    precision, recall = _evaluate(matching, len(classes), 0, np.inf)
    by_size = {size: _evaluate(matching, len(classes), *areas) for size, areas in _AREAS.items()}
    counts = np.bincount(matching.true.classes[~matching.crowd], minlength=len(classes))
    per_class = {
        name: {"objects": int(counts[index]), **_headline(precision[..., index], recall[..., index])}
        for index, name in enumerate(classes.names)
    }
    return {
        **_headline(precision, recall),
        **{f"AP{size}": defined_mean(own) for size, (own, _) in by_size.items()},
        "AR1": defined_mean(recall[:, 0]),
        "AR10": defined_mean(recall[:, 1]),
        **{f"AR{size}": defined_mean(own[:, -1]) for size, (_, own) in by_size.items()},
        "max_detections": matching.max_detections,
        "per_class": per_class,
    }


def precision_at_recalls(classes: Ints, counted: Bools, right: Bools, counts: Ints) -> Floats:
    """(K, 101) the best precision that each class has at or beyond each recall; NaN for a class with no objects.

    The predictions are given by class and then by falling confidence, and `counts` holds each class's objects.
    """
    tried, hit = np.flatnonzero(counted), np.flatnonzero(counted & right)
    own, starts = classes[hit], np.searchsorted(classes, np.arange(len(counts)))
    hits = np.arange(len(hit)) + 1 - np.searchsorted(hit, starts)[own]
    tries = np.searchsorted(tried, hit) + 1 - np.searchsorted(tried, starts)[own]
    table = np.zeros((len(counts), len(RECALLS)))
    reached = np.searchsorted(RECALLS, hits / counts[own], "right") - 1
    np.maximum.at(table, (own, reached), hits / (tries + np.spacing(1)))  # As pycocotools, to the last digit.
    table[counts == 0] = np.nan
    return np.maximum.accumulate(table[:, ::-1], axis=1)[:, ::-1]


def defined_mean(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None


def _evaluate(matching: Matching, class_count: int, least_area: float, most_area: float) -> tuple[Floats, Floats]:
    """Precision by (IoU, recall, class) and recall by (IoU, cap, class), of the objects in a range of areas.

    A prediction that finds none of them is ignored if it finds another or a crowd, or is itself out of the range.
    """
    ranking, within_cap = matching.ranking, matching.ranks < matching.max_detections
    wanted = ~matching.crowd & (matching.true_areas >= least_area) & (matching.true_areas <= most_area)
    in_range = within_cap & (matching.predicted_areas >= least_area) & (matching.predicted_areas <= most_area)
    counts = np.bincount(matching.true.classes[wanted], minlength=class_count)
    pairs = matching.candidates.where(within_cap[matching.candidates.predicted])
    pairs, others = pairs.where(wanted[pairs.true]), pairs.where(~wanted[pairs.true])
    classes, caps = matching.predicted.classes, (1, 10, COCO_DETECTIONS, matching.max_detections)
    ranked_classes, precisions, found = classes[ranking], [], []
    for iou in IOUS:
        pairs, others = pairs.where(pairs.ious >= iou), others.where(others.ious >= iou)
        hits = matching.assign(pairs).predicted
        right = flags(hits, len(classes))
        ignored = flags(matching.assign(others.where(~right[others.predicted])).predicted, len(classes))
        counted = right | (in_range & ~ignored)
        precisions.append(precision_at_recalls(ranked_classes, counted[ranking], right[ranking], counts).T)
        found.append([np.bincount(classes[hits], matching.ranks[hits] < cap, class_count) for cap in caps])
    return np.array(precisions), np.array(found) / np.where(counts, counts, np.nan)


def _headline(precision: Floats, recall: Floats) -> dict[str, float | None]:
    return {
        "AP": defined_mean(precision),
        "AP50": defined_mean(precision[0]),
        "AP75": defined_mean(precision[5]),
        "AR": defined_mean(recall[:, -1]),
        "AR100": defined_mean(recall[:, 2]),
    }
