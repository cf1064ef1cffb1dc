import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.metrics.coco import ap_error, coco_scores, resampled_ap
from foveal.metrics.detection import deciding_error, score_detections
from foveal.metrics.matching import match

CLASSES = ClassMap.numbered("ab")


def scenes(count, seed):
    """Some images are harder than others."""
    random, truth, found = np.random.default_rng(seed), [], []
    for blur in random.uniform(0.5, 5, count):
        boxes = np.arange(5)[:, None] * 60 + [0, 0, 40, 40]
        truth.append(Instances(boxes, random.integers(2, size=5)))
        found.append(Instances(boxes + random.normal(0, blur, (5, 4)), truth[-1].classes, random.random(5)))
    return truth, found


def test_resampling_equals_scoring_the_repeated_images():
    truth, found = scenes(30, 0)
    repeats = np.random.default_rng(0).integers(3, size=30)
    repeated = ([images[index] for index in np.arange(30).repeat(repeats)] for images in (truth, found))
    expected = [row["AP"] for row in coco_scores(match(*repeated), CLASSES)["per_class"].values()]
    assert resampled_ap(match(truth, found), repeats[None])[0] == pytest.approx(expected, abs=0.005)


def test_the_error_is_the_spread_of_ap_between_sets():
    spread = np.std([coco_scores(match(*scenes(20, seed)), CLASSES)["AP"] for seed in range(60)])
    assert np.mean([ap_error(*scenes(20, seed)) for seed in range(5)]) == pytest.approx(spread, rel=0.25)
    assert ap_error(*scenes(2000, 0)) == pytest.approx(spread / 10, rel=0.3)


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_images_tell_nothing(count):
    assert deciding_error(score_detections(*scenes(count, 0), CLASSES)) == 0.5
