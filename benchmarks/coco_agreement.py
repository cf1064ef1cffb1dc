"""Compare the box and mask AP that `train` and `eval` print with pycocotools' on the output of `predict --score 0.001`.

usage: python benchmarks/coco_agreement.py RUN DATA
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

from commands import foveal
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

run, data = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
    converted = Path(scratch) / "coco"
    foveal("convert", data, converted, "--to", "coco", quiet=True)
    truth = COCO(converted / "annotations" / "val.json")
    image_ids = {Path(image["file_name"]).name: image["id"] for image in truth.imgs.values()}
    category_ids = {category["name"]: category["id"] for category in truth.cats.values()}
    results = []
    lines = foveal("predict", run, converted / "images" / "val", "--score", 0.001, "--json").output.splitlines()
    for image in map(json.loads, lines):
        for found in image["objects"]:
            x1, y1, x2, y2 = found["box"]
            ids = {"image_id": image_ids[Path(image["file"]).name], "category_id": category_ids[found["class"]]}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": found.get("mask")}
            results.append(ids | shape | {"score": found["score"]})
    evaluated, expected = foveal("eval", run, data, "--json", quiet=True).json, {}
    for kind in sorted(evaluated.keys() & {"bbox", "segm"}):
        scorer = COCOeval(truth, truth.loadRes(results), kind)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
        expected[kind] = scorer.stats[0]

lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
best = max((line for line in lines if line["event"] == "evaluation"), key=lambda line: line[max(expected)]["AP"])
for kind, value in expected.items():
    print(f"{kind}: pycocotools {value:.6f}  train {best[kind]['AP']:.6f}  eval {evaluated[kind]['AP']:.6f}")
