"""Time the libraries that compute COCO's AP on the same 5,000 images with 100 detections each.

usage: python benchmarks/coco_scorers.py     (after `pip install faster-coco-eval`, to include it)
"""

import contextlib
import importlib
import io
import time

import numpy as np

IMAGES, OBJECTS, DETECTIONS, CLASSES = 5000, 7, 100, 80
LIBRARIES = {
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval", "COCOeval"),
    "faster-coco-eval": ("faster_coco_eval", "faster_coco_eval", "COCOeval_faster"),
    "hotcoco": ("hotcoco", "hotcoco", "COCOeval"),
}


def generate():
    random, annotations, results = np.random.default_rng(0), [], []
    for image in range(IMAGES):
        boxes, classes = random.uniform(20, 250, (OBJECTS, 4)), random.integers(CLASSES, size=OBJECTS).tolist()
        for box, kind in zip(boxes.tolist(), classes, strict=True):
            row = {"image_id": image, "category_id": kind, "bbox": box}
            annotations.append(row | {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0})
        for index in random.integers(OBJECTS, size=DETECTIONS):
            box = (boxes[index] + random.uniform(-15, 15, 4)).tolist()
            results.append({"image_id": image, "category_id": classes[index], "bbox": box, "score": random.random()})
    images = [{"id": image, "width": 640, "height": 640} for image in range(IMAGES)]
    categories = [{"id": kind, "name": str(kind)} for kind in range(CLASSES)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


for name, (labels_module, scorer_module, scorer_class) in LIBRARIES.items():
    try:
        truth = importlib.import_module(labels_module).COCO()
    except ImportError:
        print(f"{name}: not installed")
        continue
    labels, results = generate()
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        truth.dataset = labels
        truth.createIndex()
        scorer = getattr(importlib.import_module(scorer_module), scorer_class)(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    print(f"{name}: {time.process_time() - started:.1f} s of CPU time, AP {scorer.stats[0]:.9f}")
