import json
from dataclasses import replace

import numpy as np

from benchmarks.label_mistakes import found_among_first, spoil
from foveal.core.instances import Instances
from foveal.geometry import BOXES
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import write_scenes
from foveal.metrics.splits import score_split
from foveal.reporting.data import Predicted
from foveal.reporting.page import write_report
from tests.reports import report_of


def imperfectly_found(true, random):
    """Each object, and three rivals that often score high: a duplicate, a guess at another class, and a part of it."""
    count, sides = len(true), np.tile(true.boxes[:, 2:] - true.boxes[:, :2], 2)
    boxes = [true.boxes + sides * random.normal(0, 0.04, (count, 4)) for _ in range(3)]
    boxes.append(true.boxes - sides * [0, 0, 0.4, 0.4])
    confidence = random.uniform(0.55, 0.95, count)
    scores = [confidence, *(confidence * random.uniform(0.1, most, count) for most in (0.95, 0.7, 0.9))]
    classes = [true.classes, true.classes, (true.classes + 1) % 3, true.classes]
    return Instances(np.concatenate(boxes), np.concatenate(classes), np.concatenate(scores))


def test_spoiled_labels_head_the_suspects(tmp_path):
    """`benchmarks/label_mistakes.py` shows the same of a trained model."""
    write_scenes(tmp_path, {"val": 100}, 64)
    random, file = np.random.default_rng(0), tmp_path / "annotations" / "val.json"
    found = [imperfectly_found(true, random) for true in read_dataset(tmp_path).splits["val"].labels([BOXES])]
    labels = json.loads(file.read_text())
    spoiled = spoil(labels, seed=0)
    file.write_text(json.dumps(labels))
    split = read_dataset(tmp_path).splits["val"]
    report = report_of(tmp_path, split.class_map.names, found[:1], found[:1])
    report = replace(report, predicted=Predicted(split, found), metrics=score_split(split, found, False))
    write_report(tmp_path / "r.html", report)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count("data-suspect=") > 3 * len(spoiled)
    assert found_among_first(spoiled, page) >= 0.8 * len(spoiled) >= 10
