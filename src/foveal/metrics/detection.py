"""All the scores of a detector, in the form that the commands print."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.metrics.coco import coco_scores
from foveal.metrics.operating_point import operating_point

Metrics: TypeAlias = dict[str, Any]


def score_detections(truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap) -> Metrics:
    """`truth` and `found` hold the objects of the same images, in one order, with indices into `classes`."""
    return {"bbox": coco_scores(truth, found, classes), "operating_point": operating_point(truth, found, classes)}
