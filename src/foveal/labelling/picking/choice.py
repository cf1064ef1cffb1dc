"""Doubt and diversity in one objective, after Bae et al., "Uncertainty Herding" (2025).

An image covers others as far as it looks like them. Each pick is the one that covers the most doubt not yet covered,
so it stands for many images that the model is unsure of, and is neither an outlier nor like an earlier pick.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Floats

_REACH = 1.0
"""A detection is in doubt within this many logits of its class's threshold."""
_LEAST_DOUBT = 0.1
"""An image with no doubtful detection may still hold what the model misses altogether."""
_MOST_COVERED = 2048


def doubtful_from(thresholds: Thresholds) -> Thresholds:
    common, *by_class = expit(logit([thresholds.common, *thresholds.by_class]) - _REACH).tolist()
    return Thresholds(common, tuple(by_class))


def doubt_of(found: Instances, thresholds: Thresholds) -> float:
    """It grows ever more slowly with the doubtful detections, since each also takes time to correct."""
    scores, limits = (np.clip(own, 1e-6, 1 - 1e-6) for own in (found.confidence, thresholds.of(found.classes)))
    nearness = 1 - np.abs(logit(scores) - logit(limits)) / _REACH
    return _LEAST_DOUBT + float(np.log1p(nearness.clip(min=0).sum()))


def herd(doubts: Floats, embeddings: Floats, labelled: Floats, count: int, admits: Callable[[int], bool]) -> list[int]:
    """Up to `count` of N images in order, from their (N, D) embeddings and those of (L, D) labelled images.

    `admits` is asked at most once about an image, which is picked if it agrees.
    """
    centre = embeddings.mean(axis=0)
    pool, known = (_units(own - centre) for own in (embeddings, labelled))
    targets = np.argsort(-doubts, kind="stable")[:_MOST_COVERED]
    coverage, covered = ((own @ pool[targets].T).clip(min=0) ** 2 for own in (pool, known))
    covered, weights = covered.max(axis=0, initial=0), doubts[targets].astype(np.float32)
    picked: list[int] = []
    is_open = np.ones(len(pool), bool)
    while len(picked) < count and is_open.any():
        order = np.lexsort([-doubts, -((coverage - covered).clip(min=0) @ weights)])
        for image in order[is_open[order]].tolist():
            is_open[image] = False
            if admits(image):
                picked.append(image)
                covered = np.maximum(covered, coverage[image])
                break
    return picked


def _units(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12), np.float32)
