"""Models' AP on the same images, with confidence intervals from a paired bootstrap over groups of those images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from foveal.core.classes import ClassMap
from foveal.geometry.arrays import Floats, Ints
from foveal.metrics.coco import coco_scores, resampled_ap
from foveal.metrics.matching import Matching

CONFIDENCE = 0.95
FEWEST_GROUPS = 4
"""With its objects in fewer, a score has no interval."""
_BATCHES, _RESAMPLES_AT_ONCE = 10, 50


def effective_count(sizes: Ints) -> float:
    """How many equal groups these are worth (Kish, 1965)."""
    return float(sizes.sum() ** 2 / max(1, (sizes**2).sum()))


def compare_ap(matchings: Sequence[Matching], classes: ClassMap, groups: Ints) -> list[dict[str, Any]]:
    """Each model's AP, overall and by class, and its difference from the first's. (I,) `groups` count from 0.

    The classes' differences hold together (Bonferroni), or one class in twenty would show a change by chance.
    """
    first, count = matchings[0], groups.max() + 1
    owners, labels = groups[first.true_images[~first.crowd]], first.true.classes[~first.crowd]
    present = np.unique(labels)
    shares = [np.bincount(owners), *(np.bincount(owners[labels == index]) for index in present)]
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), (_BATCHES, _RESAMPLES_AT_ONCE))

    def measured(matching: Matching) -> tuple[Floats, Floats]:
        """(1 + K,) the overall AP and each class's, and (R, 1 + K) the same in each resampling."""
        scores = coco_scores(matching, classes)
        by_class = np.concatenate([resampled_ap(matching, batch[:, groups]) for batch in draws])[:, present]
        by_class = by_class[~np.isnan(by_class).all(axis=1)]
        points = [scores["AP"], *(scores["per_class"][classes.names[index]]["AP"] for index in present)]
        return np.array(points), np.column_stack([np.nanmean(by_class, axis=1), by_class])

    measures, results = [measured(matching) for matching in matchings], []
    first_points, first_samples = measures[0]
    for place, (points, samples) in enumerate(measures):
        rows = []
        for column, objects in enumerate(shares):
            row = {"objects": int(objects.sum())} | _estimate(points[column], samples[:, column], objects, least=0)
            if place:
                gain, gains = points[column] - first_points[column], samples[:, column] - first_samples[:, column]
                row["difference"] = _judged(_estimate(gain, gains, objects, -1, len(present) if column else 1))
            rows.append(row)
        results.append(
            rows[0] | {"per_class": {classes.names[i]: row for i, row in zip(present, rows[1:], strict=True)}}
        )
    return results


def _estimate(value: float, samples: Floats, objects: Ints, least: float, among: int = 1) -> dict[str, Any]:
    """Student's interval on the bootstrap's standard error. Its percentiles would be too narrow for few groups."""
    if (groups := effective_count(objects)) < FEWEST_GROUPS:
        return {"AP": float(value), "interval": None}
    error = np.nanstd(samples, ddof=1) * math.sqrt(groups / (groups - 1))
    reach = stdtrit(groups - 1, 1 - (1 - CONFIDENCE) / 2 / among) * error
    return {"AP": float(value), "interval": np.clip([value - reach, value + reach], least, 1).tolist()}


def _judged(difference: dict[str, Any]) -> dict[str, Any]:
    low, high = difference["interval"] or (0, 0)
    return difference | {"verdict": "better" if low > 0 else "worse" if high < 0 else "unclear"}
