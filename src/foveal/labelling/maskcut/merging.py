"""The labels of the next round of self-training."""

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.geometry.arrays import Floats

_SAME_IOU = 0.5
_MOST_PREDICTIONS = 30


def merge_labels(previous: Instances, predicted: Instances, least_score: float) -> Instances:
    """The high-confidence predictions, and each previous label that none of them matches. Masks are run lengths."""
    confident = with_tight_boxes(predicted[predicted.confidence >= least_score])[:_MOST_PREDICTIONS]
    if not len(confident) or not len(previous):
        return confident if len(confident) else previous
    unmatched = _mask_ious(previous, confident).max(axis=1) < _SAME_IOU
    return Instances.concatenate([confident, previous[unmatched]])


def distinct(objects: Instances) -> Instances:
    """Without each whose mask mostly repeats an earlier one's."""
    return objects[np.tril(_mask_ious(objects, objects), -1).max(axis=1) < _SAME_IOU] if len(objects) else objects


def _mask_ious(first: Instances, second: Instances) -> Floats:
    masks = first.column(MASKS)
    return MASKS.similarity(masks, second.column(MASKS), (masks[0].height, masks[0].width), second.is_crowd)


def with_tight_boxes(objects: Instances) -> Instances:
    """Without those whose mask is empty."""
    masks = objects.column(MASKS)
    return objects.replace(boxes=MASKS.bounds(masks))[np.array([mask.area() > 0 for mask in masks], bool)]
