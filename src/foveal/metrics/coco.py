"""COCO's average precision and recall (Lin et al., 2014) of any geometry, equal to pycocotools', and AP's error."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry import BOXES, Geometry
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.metrics.matching import COCO_DETECTIONS, Matching, flags, match

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_AREAS = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}
_RESAMPLES, _MOST_RESAMPLED, _FEWEST_RESAMPLED = 64, 200, 3
_UNKNOWN_ERROR = 0.5
"""No figure from 0 to 1 can have a larger standard deviation."""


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


def ap_error(
    truth: Sequence[Instances], found: Sequence[Instances], geometry: Geometry = BOXES, sizes: Ints | None = None
) -> float:
    """The standard error of a geometry's AP: how much it owes to the choice of images, by the bootstrap (Efron, 1979).

    That of a large set is measured on a part, and scaled by the root of that part's share.
    """
    random = np.random.default_rng(0)
    part = random.permutation(len(truth))[:_MOST_RESAMPLED]
    sizes = None if sizes is None else sizes[part]
    matching = match([truth[index] for index in part], [found[index] for index in part], geometry, sizes)
    if (labelled := len(np.unique(matching.true_images[~matching.crowd]))) < _FEWEST_RESAMPLED:
        return _UNKNOWN_ERROR
    by_class = resampled_ap(matching, random.multinomial(len(part), np.full(len(part), 1 / len(part)), _RESAMPLES))
    means = np.nanmean(by_class[~np.isnan(by_class).all(axis=1)], axis=1)
    return float(means.std(ddof=1)) * math.sqrt(labelled / (labelled - 1) * len(part) / len(truth))


def resampled_ap(matching: Matching, repeats: Ints) -> Floats:
    """(R, K) each class's AP in R sets, in which the I images occur (R, I) times; NaN where it has no objects.

    It is the whole area under the curve, which COCO samples at 101 recalls. K reaches the last labelled class.
    """
    true, predicted = matching.true, matching.predicted
    pairs = matching.candidates.where(~matching.crowd[matching.candidates.true])
    right = np.stack([flags(matching.assign(pairs.where(pairs.ious >= iou)).predicted, len(predicted)) for iou in IOUS])
    order, weights = matching.ranking[matching.counted[matching.ranking]], repeats.astype(np.float32)
    table = np.full((len(repeats), true.classes.max(initial=-1) + 1), np.nan)
    for index in np.unique(true.classes[~matching.crowd]):
        ranked = order[slice(*np.searchsorted(predicted.classes[order], [index, index + 1]))]
        places = np.flatnonzero(right[:, ranked].any(axis=0))
        copies = weights[:, matching.predicted_images[ranked]]
        hits = copies[:, None, places] * right[:, ranked[places]]
        precision = hits.cumsum(axis=2) / copies.cumsum(axis=1)[:, None, places].clip(min=1)
        area = (np.maximum.accumulate(precision[..., ::-1], axis=2)[..., ::-1] * hits).sum(axis=2).mean(axis=1)
        objects = weights[:, matching.true_images[(true.classes == index) & ~matching.crowd]].sum(axis=1)
        np.divide(area, objects, out=table[:, index], where=objects > 0)
    return table
