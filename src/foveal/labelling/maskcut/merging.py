"""The labels of the next round of self-training."""

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.geometry.arrays import Floats

_SAME_IOU, _MOST_INSIDE = 0.5, 0.6


def merge_labels(previous: Instances, predicted: Instances) -> Instances:
    """Each object scores the mean of what the labels and the model give it, by falling score. Masks are run lengths.

    Where both have it, it keeps the label's mask, whose edges are the image's own, and never loses score: among the
    labels that it learnt, a model ranks the wrong ones as high as the right ones.
    """
    predicted = with_tight_boxes(predicted)
    same = _overlaps(previous, predicted) >= _SAME_IOU
    backing = (same * predicted.confidence).max(axis=1, initial=0)
    seconded = previous.replace(scores=previous.confidence + np.maximum(backing, previous.confidence) * (backing > 0))
    merged = Instances.concatenate([seconded, predicted[~same.any(axis=0)]])
    return distinct(merged.replace(scores=merged.confidence / 2))


def distinct(objects: Instances) -> Instances:
    """By falling score, without any that lies mostly inside a better one, or has most of a better one inside it."""
    objects = objects[np.argsort(-objects.confidence, kind="stable")]
    inside = _overlaps(objects, objects, over_first=True) > _MOST_INSIDE
    kept = np.zeros(len(objects), bool)
    for index, nested in enumerate(inside | inside.T):
        kept[index] = not (nested & kept).any()
    return objects[kept]


def _overlaps(first: Instances, second: Instances, over_first: bool = False) -> Floats:
    """(N, M) the masks' intersections, over their unions or over the first ones' areas."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    masks, as_crowds = first.column(MASKS), np.full(len(second), over_first)
    return MASKS.similarity(masks, second.column(MASKS), (masks[0].height, masks[0].width), as_crowds)


def with_tight_boxes(objects: Instances) -> Instances:
    """Without those whose mask is empty."""
    masks = objects.column(MASKS)
    return objects.replace(boxes=MASKS.bounds(masks))[np.array([mask.area() > 0 for mask in masks], bool)]
