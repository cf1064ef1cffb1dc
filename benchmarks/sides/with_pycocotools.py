"""pycocotools' side of the scoring row. It also scores both trainers' models."""

import numpy as np
import work
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def scoring(job):
    boxes, classes, *detections = (column.tolist() for column in work.random_detections(job.count))
    labels, results = _labels(zip(boxes, classes, strict=True)), _results(zip(*detections, strict=True))
    started = job.now()
    ap = _average_precision(labels, results)
    return {"figure": job.now() - started, "AP": ap}


def judging(job):
    """`truth` and `found` hold each image's corners and classes, and `found` their scores too."""

    def with_sides(images):
        for corners, *rest in images:
            corners = np.reshape(corners, (-1, 4))
            yield np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist(), *rest

    results = _results(with_sides(job.found))
    return {"AP": _average_precision(_labels(with_sides(job.truth)), results) if results else 0.0}


def _labels(images):
    images = list(images)
    objects = [
        {"image_id": image, "category_id": kind, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for image, columns in enumerate(images)
        for box, kind in zip(*columns, strict=True)
    ]
    return {
        "info": {},
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": kind} for kind in {row["category_id"] for row in objects}],
        "annotations": [row | {"id": number} for number, row in enumerate(objects, 1)],
    }


def _results(images):
    return [
        {"image_id": image, "category_id": kind, "bbox": box, "score": score}
        for image, columns in enumerate(images)
        for box, kind, score in zip(*columns, strict=True)
    ]


def _average_precision(labels, results):
    truth = COCO()
    truth.dataset = labels
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return float(scorer.stats[0])


if __name__ == "__main__":
    work.serve(scoring, judging)
