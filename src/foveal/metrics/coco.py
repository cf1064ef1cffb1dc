"""COCO's average precision and recall (Lin et al., 2014), computed by hotcoco and equal to pycocotools'."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import hotcoco
import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_areas, xyxy_to_xywh
from foveal.geometry.masks import Mask, Polygons

COCO_DETECTIONS = 100
_SIZES = {"s": 1, "m": 2, "l": 3}


def max_detections(object_counts: Iterable[int]) -> int:
    """How many predictions of a class are scored in an image: the fullest image's labels, rounded up to hundreds."""
    return COCO_DETECTIONS * max(1, math.ceil(max(object_counts, default=0) / COCO_DETECTIONS))


def owners(images: Sequence[Instances]) -> Ints:
    """The index of the image that each object of the concatenated images is in."""
    return np.repeat(np.arange(len(images)), [len(objects) for objects in images])


def coco_scores(truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap) -> dict[str, Any]:
    """Box scores overall, by size and by class. One that no true object falls under is None.

    The `max_detections` surest of a class in an image count, though `AR1`, `AR10` and `AR100` keep to their own.
    """
    true, predicted = Instances.concatenate(truth), Instances.concatenate(found)
    labels = _labels(true, owners(truth), np.zeros((len(truth), 2), np.int64), classes)
    boxes = xyxy_to_xywh(predicted.boxes.astype(np.float64))
    results = labels.load_res(np.column_stack([owners(found), boxes, scores_of(predicted), predicted.classes]))
    return _summary(hotcoco.COCOeval(labels, results, "bbox"), truth, classes)


def coco_mask_scores(
    truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap, sizes: Ints
) -> dict[str, Any]:
    """The same for the masks in images of those (I, 2) heights and widths.

    A true object with only a box is a crowd region of that box: it is neither missed nor found falsely.
    A prediction with only a box counts as that box, as in pycocotools.
    """
    truth = [for_mask_scoring(objects) for objects in truth]
    true, predicted = Instances.concatenate(truth), Instances.concatenate(found)
    true_owners, predicted_owners = owners(truth), owners(found)
    labels = _labels(true, true_owners, sizes, classes, run_lengths(true, sizes[true_owners]))
    columns = predicted_owners.tolist(), predicted.classes.tolist(), scores_of(predicted).tolist()
    results = [
        {"image_id": image, "category_id": kind, "score": score, "segmentation": mask}
        for image, kind, score, mask in zip(*columns, run_lengths(predicted, sizes[predicted_owners]), strict=True)
    ]
    return _summary(hotcoco.COCOeval(labels, labels.load_res(results), "segm"), truth, classes)


def for_mask_scoring(true: Instances) -> Instances:
    return true.replace(crowd=crowd_flags(true) | np.array([mask is None for mask in _masks(true)], bool))


def crowd_flags(objects: Instances) -> Bools:
    return np.zeros(len(objects), bool) if objects.crowd is None else objects.crowd


def scores_of(objects: Instances) -> Floats:
    return np.ones(len(objects)) if objects.scores is None else objects.scores


def _masks(objects: Instances) -> list[Mask | None]:
    return [None] * len(objects) if objects.masks is None else list(objects.masks)


def run_lengths(objects: Instances, sizes: Ints) -> list[Any]:
    return [
        (mask or Polygons((box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2),))).to_rle(*size).to_coco()
        for mask, box, size in zip(_masks(objects), objects.boxes, sizes.tolist(), strict=True)
    ]


def _labels(
    true: Instances, images: Ints, sizes: Ints, classes: ClassMap, masks: list[Any] | None = None
) -> hotcoco.COCO:
    return hotcoco.COCO.from_arrays(
        images=[{"id": index, "height": size[0], "width": size[1]} for index, size in enumerate(sizes.tolist())],
        categories=[{"id": index, "name": str(index)} for index in range(len(classes))],
        image_ids=images,
        category_ids=true.classes,
        boxes=xyxy_to_xywh(true.boxes.astype(np.float64)),
        area=box_areas(true.boxes) if true.areas is None else true.areas,
        iscrowd=crowd_flags(true),
        segmentation=masks,
    )


def _summary(scorer: hotcoco.COCOeval, truth: Sequence[Instances], classes: ClassMap) -> dict[str, Any]:
    if (most := max_detections(map(len, truth))) > COCO_DETECTIONS:
        scorer.params.max_dets = [1, 10, COCO_DETECTIONS, most]
    scorer.evaluate()
    scorer.accumulate()
    assert scorer.eval is not None
    precision, recall = (np.asarray(scorer.eval[key]) for key in ("precision", "recall"))
    true = Instances.concatenate(truth)
    counts = np.bincount(true.classes[~crowd_flags(true)], minlength=len(classes))
    per_class = {
        name: {"objects": int(counts[index]), **_headline(precision[:, :, [index]], recall[:, [index]])}
        for index, name in enumerate(classes.names)
    }
    return {
        **_headline(precision, recall),
        **{f"AP{size}": _mean(precision[..., index, -1]) for size, index in _SIZES.items()},
        "AR1": _mean(recall[..., 0, 0]),
        "AR10": _mean(recall[..., 0, 1]),
        **{f"AR{size}": _mean(recall[..., index, -1]) for size, index in _SIZES.items()},
        "max_detections": most,
        "per_class": per_class,
    }


def _headline(precision: Floats, recall: Floats) -> dict[str, float | None]:
    """From precision by (IoU, recall, class, size, cap) and recall by (IoU, class, size, cap)."""
    overall = precision[..., 0, -1]
    return {
        "AP": _mean(overall),
        "AP50": _mean(overall[0]),
        "AP75": _mean(overall[5]),
        "AR": _mean(recall[..., 0, -1]),
        "AR100": _mean(recall[..., 0, 2]),
    }


def _mean(values: Floats) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
