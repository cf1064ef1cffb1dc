"""All the scores of a detector or segmenter, in the form that the commands print."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from foveal.core.classes import ANY_OBJECT, ClassMap
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry import BOXES, GEOMETRIES, Geometry
from foveal.geometry.arrays import Ints
from foveal.geometry.boxes import box_ious
from foveal.metrics.coco import ap_error, coco_scores
from foveal.metrics.matching import MATCH_IOU, Matching, match
from foveal.metrics.operating_point import operating_point
from foveal.metrics.thresholds import best_common

Metrics: TypeAlias = dict[str, Any]


def score_detections(
    truth: Sequence[Instances],
    found: Sequence[Instances],
    classes: ClassMap,
    sizes: Ints | None = None,
    *,
    class_agnostic: bool = False,
    thresholds: Callable[[Matching], Thresholds] = best_common,
) -> Metrics:
    """`truth` and `found` hold the objects of the same images, in one order, with indices into `classes`.

    Each geometry that both sides have is scored. All but boxes need the images' (I, 2) heights and widths.
    `thresholds` gives those of the operating point, from the matching of the boxes.
    """
    skeleton = classes.skeleton
    if class_agnostic:
        truth, found, classes = as_one_class(truth), as_one_class(found), ANY_OBJECT
    by_boxes = match(truth, found)
    metrics: Metrics = {BOXES.metric_key: coco_scores(by_boxes, classes)}
    if class_agnostic:
        metrics[BOXES.metric_key]["CorLoc"] = correct_localisation(truth, found)
    for geometry in geometries_in(found)[1:]:
        if geometry in geometries_in(truth):
            known = geometry.of(skeleton)
            metrics[geometry.metric_key] = coco_scores(match(truth, found, known, sizes), classes) | known.constants
    deciding_scores(metrics)["AP_error"] = ap_error(truth, found, deciding_geometry(metrics).of(skeleton), sizes)
    return metrics | {"operating_point": operating_point(by_boxes, classes, thresholds(by_boxes))}


def geometries_in(images: Sequence[Instances]) -> list[Geometry]:
    """Those that any of the images has. Boxes come first."""
    return [geometry for geometry in GEOMETRIES if any(geometry in objects.geometries for objects in images)]


def scored_geometries(metrics: Metrics) -> list[Geometry]:
    return [geometry for geometry in GEOMETRIES if geometry.metric_key in metrics]


def score_name(metrics: Metrics, geometry: Geometry, key: str) -> str:
    """Such as "box AP50", or only "AP50" where nothing else was scored."""
    return key if len(scored_geometries(metrics)) == 1 and "tracking" not in metrics else f"{geometry.noun} {key}"


def headline_scores(metrics: Metrics) -> dict[str, float | None]:
    """Each geometry's AP and AP50, by name."""
    return {
        score_name(metrics, geometry, key): metrics[geometry.metric_key][key]
        for geometry in scored_geometries(metrics)
        for key in ("AP", "AP50")
    }


def object_count(scores: Metrics) -> int:
    """How many labels one geometry's scores rest on."""
    return sum(row["objects"] for row in scores["per_class"].values())


def deciding_geometry(metrics: Metrics) -> Geometry:
    """The last that at least half of the objects have."""
    counts = {geometry: object_count(metrics[geometry.metric_key]) for geometry in scored_geometries(metrics)}
    return next((own for own in reversed(counts) if 2 * counts[own] >= max(1, counts[BOXES])), BOXES)


def deciding_scores(metrics: Metrics) -> Metrics:
    """That geometry's scores, or nothing if no detector was scored."""
    scores: Metrics = metrics.get(deciding_geometry(metrics).metric_key, {})
    return scores


def deciding_score(metrics: Metrics) -> float:
    """The figure by which one model is better than another."""
    return float(deciding_scores(metrics)["AP"] or 0.0)


def deciding_error(metrics: Metrics) -> float:
    """That figure's standard error."""
    return float(deciding_scores(metrics)["AP_error"])


def correct_localisation(truth: Sequence[Instances], found: Sequence[Instances]) -> float | None:
    """CorLoc (Deselaers et al., 2012): the share of labelled images whose top box has IoU 0.5 with an object."""
    hits = []
    for labelled, guessed in zip(truth, found, strict=True):
        if len(objects := labelled.without_crowds()):
            top = guessed.boxes[np.argsort(-guessed.confidence, kind="stable")[:1]]
            hits.append((box_ious(top, objects.boxes) >= MATCH_IOU).any())
    return float(np.mean(hits)) if hits else None


def as_one_class(images: Sequence[Instances]) -> list[Instances]:
    return [objects.replace(classes=np.zeros_like(objects.classes), class_map=ANY_OBJECT) for objects in images]
