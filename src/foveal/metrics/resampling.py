"""How much AP owes to the choice of images, by the bootstrap (Efron, 1979)."""

import math
from collections.abc import Sequence

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import BOXES, Geometry
from foveal.geometry.arrays import Floats, Ints
from foveal.metrics.coco import IOUS
from foveal.metrics.matching import Matching, flags, match

_RESAMPLES, _MOST_IMAGES, _FEWEST_IMAGES = 64, 200, 3
_UNKNOWN = 0.5
"""No figure from 0 to 1 can have a larger standard deviation."""


def ap_error(
    truth: Sequence[Instances], found: Sequence[Instances], geometry: Geometry = BOXES, sizes: Ints | None = None
) -> float:
    """The standard error of a geometry's AP.

    That of a large set is measured on a part, and scaled by the root of that part's share.
    """
    random = np.random.default_rng(0)
    part = random.permutation(len(truth))[:_MOST_IMAGES]
    sizes = None if sizes is None else sizes[part]
    matching = match([truth[index] for index in part], [found[index] for index in part], geometry, sizes)
    if (labelled := len(np.unique(matching.true_images[~matching.crowd]))) < _FEWEST_IMAGES:
        return _UNKNOWN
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
