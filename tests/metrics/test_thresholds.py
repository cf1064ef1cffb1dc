import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.core.thresholds import Thresholds
from foveal.metrics.matching import match
from foveal.metrics.operating_point import operating_point, thresholds_at
from foveal.metrics.thresholds import best_common, fit_thresholds
from tests.metrics.simulated import detections

CLASSES = ClassMap.numbered("abcde")
RATES = np.array([3, 1, 0.5, 0.15, 0.05])
WORLDS = {
    "alike": {"skills": [3] * 5, "offsets": [0] * 5, "false_alarms": 2 * RATES},
    "shifted": {"skills": [3] * 5, "offsets": [0.8, -0.8, 0.3, -1, 0]},
    "rare are weak": {"skills": [4, 3, 2.5, 2, 1.5], "offsets": [0, -0.4, -0.8, -1.2, -1.5]},
    "two are hopeless": {"skills": [4, 4, 0.3, 3, 0], "offsets": [0, -0.4, -0.8, -1.2, -1.5]},
}


def f1_scores(matching, thresholds):
    """That of all objects, and the mean of the classes'."""
    kept = thresholds.reached_by(matching.predicted)
    hits, boxes = (np.bincount(matching.predicted.classes[rows], minlength=5) for rows in (kept & matching.right, kept))
    boxes = boxes + np.bincount(matching.true.classes, minlength=5)
    return np.array([2 * hits.sum() / boxes.sum(), np.mean(2 * hits / boxes)])


@pytest.mark.parametrize("world", WORLDS)
def test_thresholds_by_class_do_no_harm_on_other_images_and_gain_where_classes_differ(world):
    random = np.random.default_rng(1)
    other = match(*detections(random, 2000, RATES, **WORLDS[world]))
    for images in (5, 20, 80):
        fitted = [match(*detections(random, images, RATES, **WORLDS[world])) for _ in range(25)]
        gains = [
            f1_scores(other, fit_thresholds(one, CLASSES, {})) - f1_scores(other, best_common(one)) for one in fitted
        ]
        assert np.mean(gains, axis=0).min() > -0.003
    assert world != "shifted" or np.mean(gains, axis=0).min() > 0.015


def test_a_class_with_few_objects_stays_at_the_common_threshold_and_one_with_many_leaves_it():
    def fitted(rate):
        found = detections(np.random.default_rng(0), 100, [20, rate, 0], [3, 6, 3], [1, -2, 0], [20, rate, 0])
        return fit_thresholds(match(*found), ClassMap.numbered("abc"), {})

    few, many = fitted(0.02), fitted(2)
    assert abs(few.by_class[1] - few.common) <= 0.1 and few.by_class[2] == few.common
    assert many.by_class[1] < many.common - 0.25


@pytest.mark.parametrize("target", [0.5, 0.8, 0.9])
def test_a_recall_is_met_where_it_is_fitted_and_on_average_elsewhere(target):
    random, one, recalls = np.random.default_rng(0), ClassMap.numbered("a"), []
    other = match(*detections(random, 2000, [1], [2], [0], 3))
    for _ in range(60):
        matching = match(*detections(random, 30, [1], [2], [0], 3))
        thresholds = fit_thresholds(matching, one, {"a": target})
        point = operating_point(matching, one, thresholds)
        assert point["recall"] >= target and point["recall_targets"] == {"a": {"target": target, "met": True}}
        assert thresholds_at(point) == thresholds
        recalls.append(operating_point(other, one, thresholds)["recall"])
    assert target - 0.01 < np.mean(recalls) < target + 0.12


def test_a_recall_out_of_reach_gets_the_highest_threshold_that_finds_the_most():
    boxes, pair = 20.0 * np.arange(6)[:, None] + [0, 0, 10, 10], ClassMap.numbered("ab")
    truth = Instances(boxes[:5], [0, 0, 0, 0, 1])
    matching = match([truth], [Instances(boxes[[0, 1, 5, 2]], [0] * 4, [0.9, 0.2345, 0.1, 0.002])])
    thresholds = fit_thresholds(matching, pair, {"a": 0.9, "b": 0.5})
    point = operating_point(matching, pair, thresholds)
    assert thresholds.by_class == (0.234, thresholds.common)
    assert point["per_class"]["a"]["recall"] == 0.5
    assert not any(goal["met"] for goal in point["recall_targets"].values())


def test_thresholds_follow_their_classes_by_name():
    thresholds = Thresholds(0.5, (0.1, 0.2, 0.7))
    moved = thresholds.reindexed(ClassMap.numbered(["cat", "sofa", "dog"]), ClassMap.numbered(["dog", "ox", "couch"]))
    assert moved.by_class == (0.7, 0.5, 0.2)
    objects = Instances([[0, 0, 1, 1]] * 3, [0, 1, 2], [0.7, 0.4, 0.4])
    assert moved.reached_by(objects).tolist() == [True, False, True]
