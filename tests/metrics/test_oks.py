import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.geometry.skeleton import COCO_SIGMAS, Skeleton
from foveal.labels.dataset import Split
from foveal.labels.predictions import match_predictions, read_predictions
from foveal.metrics.detection import score_detections

NAMES = ("AP", "AP50", "AP75", "APm", "APl", "AR", None, None, "ARm", "ARl")


def random_case(random, points):
    """Has crowds, unlabelled points, objects with none, tied scores, and more guesses than the 20 that count."""
    truth, results = [], []
    for image, count in enumerate(random.integers(0, 7, 10)):
        corners, sides = random.uniform(0, 200, (count, 1, 2)), random.uniform(30, 150, (count, 1, 2))
        places = (corners + sides * random.random((count, points, 2))).astype(np.float32)
        shown = random.integers(3, size=(count, points, 1)) * (random.random((count, 1, 1)) > 0.25)
        boxes, classes = np.dstack([corners, corners + sides])[:, 0], random.integers(2, size=count)
        more = {"crowd": random.random(count) < 0.1, "areas": 0.6 * sides.prod(axis=(1, 2))}
        truth.append(Instances(boxes, classes, keypoints=np.dstack([places * (shown > 0), shown]), **more))
        for row in random.integers(count, size=random.choice([3, 10, 60])) if count else ():
            guess = (places[row] + random.normal(0, random.uniform(1, 10), (points, 2))).astype(np.float32)
            keypoints = np.column_stack([guess, np.ones(points)]).ravel().tolist()
            entry = {"image_id": image, "category_id": int(classes[row]), "keypoints": keypoints}
            results.append(entry | {"score": round(random.random(), 2)})
    return truth, results


def by_pycocotools(truth, results, sigmas):
    labels = COCO()
    rows = ((image, objects[row]) for image, objects in enumerate(truth) for row in range(len(objects)))
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": int(one.classes[0]),
            "iscrowd": int(one.crowd[0]),
            "keypoints": one.keypoints.ravel().tolist(),
            "num_keypoints": int((one.keypoints[..., 2] > 0).sum()),
            "area": float(one.areas[0]),
            "bbox": [*one.boxes[0, :2], *(one.boxes[0, 2:] - one.boxes[0, :2])],
        }
        for number, (image, one) in enumerate(rows, 1)
    ]
    images, categories = ([{"id": index} for index in range(count)] for count in (len(truth), 2))
    labels.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    labels.createIndex()
    scorer = COCOeval(labels, labels.loadRes(results), "keypoints")
    if sigmas:
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
        step()
    return {name: None if value < 0 else value for name, value in zip(NAMES, scorer.stats, strict=True) if name}


@pytest.mark.parametrize(
    ("seed", "skeleton"),
    [*enumerate([Skeleton(tuple(COCO_SIGMAS)), Skeleton(("a", "b", "c"), sigmas=(0.03, 0.05, 0.1))] * 2)],
)
def test_ap_equals_pycocotools(seed, skeleton, tmp_path):
    truth, results = random_case(np.random.default_rng(seed), len(skeleton))
    classes = ClassMap(("a", "b"), (0, 1), skeleton)
    split = Split.from_instances(classes, [f"{index}.jpg" for index in range(10)], [(400, 400)] * 10, truth)
    (tmp_path / "results.json").write_text(json.dumps(results))
    found = match_predictions(read_predictions(tmp_path / "results.json"), split)
    scores = score_detections(split.labels(), found, classes, split.sizes)["keypoints"]
    expected = by_pycocotools(truth, results, skeleton.sigmas)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert 0.05 < scores["AP"] < 0.9 and tuple(scores["sigmas"].values()) == skeleton.oks_sigmas


def test_a_crowded_image_is_not_capped():
    corners = np.arange(50)[:, None] * [20, 0]
    points = np.column_stack([corners + 5, np.ones(50)])[:, None]
    objects = Instances(np.hstack([corners, corners + 10]), [0] * 50, scores=np.ones(50), keypoints=points)
    scores = score_detections([objects], [objects], ClassMap(("a",), (0,), Skeleton(("p",))))["keypoints"]
    assert scores["AP"] == pytest.approx(1) and scores["max_detections"] == 60
