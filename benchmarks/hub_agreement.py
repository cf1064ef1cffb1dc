"""Scores a hub model with `foveal eval`, and with transformers and pycocotools alone.

python benchmarks/hub_agreement.py DATA/annotations/instances_val2017.json DATA/val2017
"""

import argparse
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

TOLERANCE = 0.005


def foveal_scores(name: str, labels: Path, images: Path) -> tuple[float, float]:
    command = ["foveal", "eval", f"hf:{name}", labels, "--images", images, "--device", "cpu", "--json"]
    scores = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["bbox"]
    return scores["AP"], scores["AP50"]


@torch.inference_mode()
def transformers_objects(name: str, truth: COCO, images: Path) -> list[dict]:
    processor, model = AutoImageProcessor.from_pretrained(name), AutoModelForObjectDetection.from_pretrained(name)
    ids = {category["name"]: category["id"] for category in truth.cats.values()}
    objects = []
    for entry in truth.imgs.values():
        image = Image.open(images / entry["file_name"]).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [(image.height, image.width)])
        for score, label, box in zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True):
            if (category := ids.get(model.config.id2label[label])) is not None:
                objects.append({"image_id": entry["id"], "category_id": category, "score": score, "corners": box})
    return objects


def pycocotools_scores(truth: COCO, objects: list[dict], number: type) -> tuple[float, float]:
    results = []
    for found in objects:
        x1, y1, x2, y2 = map(number, found["corners"])
        results.append(found | {"bbox": [x1, y1, x2 - x1, y2 - y1]})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0], evaluation.stats[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a COCO label file")
    parser.add_argument("images", type=Path, help="the folder of its images")
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    options = parser.parse_args()
    rows = {"foveal eval": foveal_scores(options.model, options.labels, options.images)}
    with contextlib.redirect_stdout(None):
        truth = COCO(options.labels)
        objects = transformers_objects(options.model, truth, options.images)
        rows["transformers"] = pycocotools_scores(truth, objects, float)
        rows["transformers, boxes cut to integers as pipeline() does"] = pycocotools_scores(truth, objects, int)
    for name, (ap, ap50) in rows.items():
        print(f"AP {ap:.4f}  AP50 {ap50:.4f}  {name}")
    return int(abs(rows["foveal eval"][0] - rows["transformers"][0]) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
