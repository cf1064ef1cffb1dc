"""The labels of the next round of self-training."""

import numpy as np
from hotcoco import mask as coco_mask

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats

_SAME_IOU = 0.5
_MOST_PREDICTIONS = 30


def merge_labels(previous: Instances, predicted: Instances, least_score: float) -> Instances:
    """The sure predictions, and each previous label that none of them stands for. All masks are run lengths."""
    assert predicted.scores is not None
    sure = with_tight_boxes(predicted[predicted.scores >= least_score])[:_MOST_PREDICTIONS]
    if not len(sure) or not len(previous):
        return sure if len(sure) else previous
    unmatched = _mask_ious(previous, sure).max(axis=1) < _SAME_IOU
    return Instances.concatenate([sure, previous[unmatched]])


def distinct(objects: Instances) -> Instances:
    """Without each whose mask mostly repeats an earlier one's."""
    return objects[np.tril(_mask_ious(objects, objects), -1).max(axis=1) < _SAME_IOU] if len(objects) else objects


def _mask_ious(first: Instances, second: Instances) -> Floats:
    assert first.masks is not None
    assert second.masks is not None
    rows, columns = ([mask.to_coco() for mask in masks] for masks in (first.masks, second.masks))
    return coco_mask.iou(rows, columns, [False] * len(columns))


def with_tight_boxes(objects: Instances) -> Instances:
    """Without those whose mask is empty."""
    assert objects.masks is not None
    tight = objects.replace(boxes=np.array([mask.box() for mask in objects.masks]))
    return tight[np.array([mask.area() > 0 for mask in objects.masks], bool)]
