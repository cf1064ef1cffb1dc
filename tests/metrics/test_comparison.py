import numpy as np
import pytest

from foveal.core.classes import ClassMap
from foveal.metrics.coco import coco_scores
from foveal.metrics.comparison import compare_ap
from foveal.metrics.matching import match
from tests.metrics.simulated import detections

CLASSES = ClassMap.numbered("ab")


def rivals(random, images, skills, repeats=1):
    """Two models' matchings, each with the same noise added to the scores of `detections`."""
    truth, found = detections(random, images, [2, 1], [2, 2], [0, 0], 2)
    matchings = []
    for skill in skills:
        own = []
        for labels, objects in zip(truth, found, strict=True):
            odds = np.exp(random.normal(skill * (np.arange(len(objects)) < len(labels)), 0.7))
            own.append(objects.replace(scores=odds * objects.scores / (odds * objects.scores + 1 - objects.scores)))
        matchings.append(match(truth * repeats, own * repeats))
    return matchings


def test_intervals_hold_the_true_score_and_equal_models_are_seldom_told_apart():
    random = np.random.default_rng(0)
    true = coco_scores(rivals(random, 3000, [0])[0], CLASSES)["AP"]
    results = [compare_ap(rivals(random, 20, [0, 0]), CLASSES, np.arange(20))[1] for _ in range(60)]
    assert np.mean([low <= true <= high for low, high in (one["interval"] for one in results)]) >= 0.88
    assert np.mean([one["difference"]["verdict"] != "unclear" for one in results]) <= 0.1
    spread = np.std([one["difference"]["AP"] for one in results])
    assert np.mean([np.ptp(one["difference"]["interval"]) for one in results]) == pytest.approx(4.2 * spread, rel=0.3)


def test_a_real_gain_and_a_real_loss_are_seen():
    matchings = rivals(np.random.default_rng(0), 150, [0, 1, -1])
    first, *others = compare_ap([*matchings, matchings[0]], CLASSES, np.arange(150))
    assert first["AP"] == coco_scores(matchings[0], CLASSES)["AP"] and "difference" not in first
    assert [one["difference"]["verdict"] for one in others] == ["better", "worse", "unclear"]
    assert [one["per_class"]["a"]["difference"]["verdict"] for one in others] == ["better", "worse", "unclear"]
    assert others[2]["difference"]["interval"] == [0, 0]


def test_repeated_frames_add_no_certainty():
    def width(repeats, groups):
        return np.ptp(compare_ap(rivals(np.random.default_rng(0), 20, [0], repeats), CLASSES, groups)[0]["interval"])

    alone = width(1, np.arange(20))
    assert width(9, np.tile(np.arange(20), 9)) == pytest.approx(alone, rel=0.05)
    assert width(9, np.arange(180)) < alone / 2


def test_too_few_images_give_no_interval_and_no_verdict():
    second = compare_ap(rivals(np.random.default_rng(0), 3, [-3, 3]), CLASSES, np.arange(3))[1]
    assert second["interval"] is None and second["difference"]["verdict"] == "unclear"
