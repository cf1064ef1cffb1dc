import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.geometry.boxes import box_areas, xywh_to_xyxy, xyxy_to_xywh
from foveal.metrics.detection import score_detections
from tests.metrics.oracle import NAMES, pycocotools_scores

CLASSES = ClassMap.numbered(["a", "b", "c", "never labelled"])


def random_case(seed):
    """Has crowds, empty images, tied scores, areas that are not the boxes', and more guesses than the cap."""
    random, truth, found = np.random.default_rng(seed), [], []
    for count in random.integers(0, 9, 12):
        boxes = xywh_to_xyxy(np.column_stack([random.uniform(0, 200, (count, 2)), random.uniform(8, 150, (count, 2))]))
        classes = random.integers(3, size=count)
        truth.append(Instances(boxes, classes, crowd=random.random(count) < 0.1, areas=0.7 * box_areas(boxes)))
        picks = random.integers(count, size=random.choice([0, 10, 350])) if count else np.zeros(0, int)
        guessed = np.where(random.random(len(picks)) < 0.8, classes[picks], random.integers(4, size=len(picks)))
        jittered = boxes[picks] + random.uniform(-3.9, 3.9, (len(picks), 4))
        found.append(Instances(jittered, guessed, scores=random.random(len(picks)).round(2)))
    return truth, found


def rows(images):
    for image, objects in enumerate(images):
        for index, box in enumerate(xyxy_to_xywh(objects.boxes.astype(float)).tolist()):
            yield objects[index], {"image_id": image, "category_id": int(objects.classes[index]), "bbox": box}


@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools(seed):
    truth, found = random_case(seed)
    labels = {
        "images": [{"id": index} for index in range(len(truth))],
        "categories": [{"id": index} for index in CLASSES.ids],
        "annotations": [
            row | {"id": number, "area": float(one.areas[0]), "iscrowd": int(one.crowd[0])}
            for number, (one, row) in enumerate(rows(truth), 1)
        ],
    }
    results = [row | {"score": float(one.scores[0])} for one, row in rows(found)]
    scores = score_detections(truth, found, CLASSES)["bbox"]
    assert {name: scores[name] for name in NAMES} == pytest.approx(pycocotools_scores(labels, results), abs=1e-9)
    assert scores["per_class"]["b"]["AP"] == pytest.approx(pycocotools_scores(labels, results, [1])["AP"], abs=1e-9)
    assert scores["per_class"]["never labelled"]["AP"] is None


def test_no_predictions_score_zero_and_no_objects_have_no_score():
    one = Instances([[0, 0, 9, 9]], [0], scores=[0.9])
    assert score_detections([one], [Instances.empty()], CLASSES)["bbox"]["AP"] == 0
    assert score_detections([Instances.empty()], [one], CLASSES)["bbox"]["AP"] is None
