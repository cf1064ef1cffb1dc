"""COCO's average precision and recall (Lin et al., 2014), computed by hotcoco and equal to pycocotools'."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from foveal.core.arrays import Floats, Ints
from foveal.core.boxes import box_areas, xyxy_to_xywh
from foveal.core.classes import ClassMap
from foveal.core.instances import Instances

MAX_DETECTIONS = 100
"""Of each class in each image; the least sure beyond that are not scored."""
_SIZES = {"s": 1, "m": 2, "l": 3}


def owners(images: Sequence[Instances]) -> Ints:
    """The index of the image that each object of the concatenated images is in."""
    return np.repeat(np.arange(len(images)), [len(objects) for objects in images])


def coco_scores(truth: Sequence[Instances], found: Sequence[Instances], classes: ClassMap) -> dict[str, Any]:
    """Box scores overall, by size and by class. One that no true object falls under is None."""
    true, predicted = Instances.concatenate(truth), Instances.concatenate(found)
    crowd = np.zeros(len(true), bool) if true.crowd is None else true.crowd
    labels = hotcoco.COCO.from_arrays(
        images=[{"id": index, "width": 0, "height": 0} for index in range(len(truth))],
        categories=[{"id": index, "name": str(index)} for index in range(len(classes))],
        image_ids=owners(truth),
        category_ids=true.classes,
        boxes=xyxy_to_xywh(true.boxes.astype(np.float64)),
        area=box_areas(true.boxes) if true.areas is None else true.areas,
        iscrowd=crowd,
    )
    scores = np.ones(len(predicted)) if predicted.scores is None else predicted.scores
    rows = np.column_stack([owners(found), xyxy_to_xywh(predicted.boxes.astype(np.float64)), scores, predicted.classes])
    scorer = hotcoco.COCOeval(labels, labels.load_res(rows), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    assert scorer.eval is not None
    precision, recall = (np.asarray(scorer.eval[key]) for key in ("precision", "recall"))
    counts = np.bincount(true.classes[~crowd], minlength=len(classes))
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
        "per_class": per_class,
    }


def _headline(precision: Floats, recall: Floats) -> dict[str, float | None]:
    """From precision by (IoU, recall, class, size, cap) and recall by (IoU, class, size, cap)."""
    overall = precision[..., 0, -1]
    return {
        "AP": _mean(overall),
        "AP50": _mean(overall[0]),
        "AP75": _mean(overall[5]),
        "AR100": _mean(recall[..., 0, -1]),
    }


def _mean(values: Floats) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
