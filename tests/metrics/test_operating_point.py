import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.geometry.boxes import box_ious
from foveal.metrics.matching import match
from foveal.metrics.operating_point import operating_point, rates_by_threshold
from foveal.metrics.thresholds import best_common
from tests.metrics.test_coco import CLASSES, random_case

PETS = ClassMap.numbered(["cat", "dog", "unseen"])


def at_best(matching, classes):
    return operating_point(matching, classes, best_common(matching))


def test_a_hand_worked_image():
    truth = Instances(
        [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10], [0, 50, 100, 100]],
        [0, 0, 1, 1, 0],
        crowd=[False, False, False, False, True],
    )
    found = [
        ([0, 0, 10, 8], 0, 0.9),  # a hit, IoU 0.8
        ([20, 0, 30, 10], 1, 0.8),  # a cat taken for a dog
        ([5, 60, 15, 70], 0, 0.8),  # in the crowd of cats: ignored
        ([25, 60, 35, 70], 1, 0.7),  # a dog there is a false alarm
        ([40, 0, 50, 6], 1, 0.62),  # a hit, IoU 0.6
        ([80, 0, 90, 10], 0, 0.3),  # a false alarm, which the threshold leaves out
    ]
    point = at_best(match([truth], [Instances(*zip(*found, strict=True))]), PETS)
    assert point.pop("confusion") == {"classes": ["cat", "dog"], "matrix": [[1, 1, 0], [0, 1, 1], [0, 1, 0]]}
    per_class = point.pop("per_class")
    assert point.pop("thresholds") == dict.fromkeys(PETS.names, point.pop("best_score"))
    assert point.pop("recall_targets") == {}
    assert point == pytest.approx({"score": 0.6, "precision": 0.5, "recall": 0.5, "f1": 0.5, "iou": 1.4 / 6})
    assert per_class["cat"] == pytest.approx({"precision": 1, "recall": 0.5, "f1": 2 / 3, "iou": 0.4})
    assert per_class["dog"] == pytest.approx({"precision": 1 / 3, "recall": 0.5, "f1": 0.4, "iou": 0.15})


def plain_f1(truth, found, threshold):
    hits = boxes = 0
    for labelled, guessed in zip(truth, found, strict=True):
        kept = guessed[guessed.scores >= threshold]
        ious, boxes = box_ious(labelled.boxes, kept.boxes), boxes + len(labelled) + len(kept)
        ious[labelled.classes[:, None] != kept.classes] = 0
        for column in np.argsort(-kept.scores, kind="stable") if len(labelled) else ():
            if ious[:, column].max() >= 0.5:
                hits += 1
                ious[ious[:, column].argmax()] = 0
    return 2 * hits / boxes


@pytest.mark.parametrize("seed", range(3))
def test_equals_plain_greedy_matching_at_the_best_threshold(seed):
    truth, found = random_case(seed)
    truth = [objects.without_crowds() for objects in truth]
    point = at_best(match(truth, found), CLASSES)
    assert point["f1"] == pytest.approx(plain_f1(truth, found, point["score"]))
    assert point["f1"] == pytest.approx(max(plain_f1(truth, found, round(step / 20, 2)) for step in range(1, 20)))


@pytest.mark.parametrize("seed", range(8))
def test_recall_never_falls_with_the_threshold_and_the_curves_pass_through_the_operating_point(seed):
    truth, found = random_case(seed)
    curves, point = rates_by_threshold(match(truth, found)), at_best(match(truth, found), CLASSES)
    recalls = [rates["recall"] for rates in curves.values()]
    assert recalls == sorted(recalls, reverse=True) and recalls[0] > recalls[-1]
    assert curves[point["score"]] == {key: point[key] for key in ("precision", "recall", "f1")}


def test_a_closer_box_of_another_class_does_not_take_an_object_that_was_found():
    truth = Instances([[0, 0, 10, 10]], [0])
    point = at_best(match([truth], [Instances([[0, 0, 10, 8], [0, 0, 10, 10]], [0, 1], [0.5, 0.9])]), PETS)
    assert (point["recall"], point["confusion"]["matrix"]) == (1, [[1, 0, 0], [0, 0, 0], [0, 1, 0]])
