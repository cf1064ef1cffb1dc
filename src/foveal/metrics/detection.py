"""All the scores of a detector or segmenter, in the form that the commands print."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from foveal.core.classes import ANY_OBJECT, ClassMap
from foveal.core.instances import Instances
from foveal.geometry.arrays import Ints
from foveal.geometry.boxes import box_ious
from foveal.metrics.coco import coco_mask_scores, coco_scores
from foveal.metrics.matching import MATCH_IOU
from foveal.metrics.operating_point import operating_point
from foveal.metrics.resampling import ap_error

Metrics: TypeAlias = dict[str, Any]


def score_detections(
    truth: Sequence[Instances],
    found: Sequence[Instances],
    classes: ClassMap,
    sizes: Ints | None = None,
    *,
    class_agnostic: bool = False,
) -> Metrics:
    """`truth` and `found` hold the objects of the same images, in one order, with indices into `classes`.

    Given the images' (I, 2) heights and widths, masks are scored too, where both sides have them.
    """
    if class_agnostic:
        truth, found, classes = as_one_class(truth), as_one_class(found), ANY_OBJECT
    metrics: Metrics = {"bbox": coco_scores(truth, found, classes)}
    if class_agnostic:
        metrics["bbox"]["CorLoc"] = correct_localisation(truth, found)
    if sizes is not None and has_masks(truth) and has_masks(found):
        metrics["segm"] = coco_mask_scores(truth, found, classes, sizes)
    kind = deciding_kind(metrics)
    metrics[kind]["AP_error"] = ap_error(truth, found, sizes if kind == "segm" else None)
    return metrics | {"operating_point": operating_point(truth, found, classes)}


def has_masks(images: Sequence[Instances]) -> bool:
    return any(objects.masks is not None for objects in images)


def deciding_kind(metrics: Metrics) -> str:
    """`segm` if most objects have masks, or else `bbox`."""

    def objects(kind: str) -> int:
        return sum(row["objects"] for row in metrics.get(kind, {}).get("per_class", {}).values())

    return "segm" if 2 * objects("segm") >= max(1, objects("bbox")) else "bbox"


def deciding_score(metrics: Metrics) -> float:
    """The figure by which one model is better than another."""
    return float(metrics[deciding_kind(metrics)]["AP"] or 0.0)


def deciding_error(metrics: Metrics) -> float:
    """That figure's standard error."""
    return float(metrics[deciding_kind(metrics)]["AP_error"])


def correct_localisation(truth: Sequence[Instances], found: Sequence[Instances]) -> float | None:
    """CorLoc (Deselaers et al., 2012): the share of labelled images whose surest box has IoU 0.5 with an object."""
    hits = []
    for labelled, guessed in zip(truth, found, strict=True):
        if len(objects := labelled.without_crowds()):
            surest = 0 if guessed.scores is None or not len(guessed) else int(guessed.scores.argmax())
            hits.append((box_ious(guessed.boxes[surest : surest + 1], objects.boxes) >= MATCH_IOU).any())
    return float(np.mean(hits)) if hits else None


def as_one_class(images: Sequence[Instances]) -> list[Instances]:
    return [objects.replace(classes=np.zeros_like(objects.classes), class_map=ANY_OBJECT) for objects in images]
