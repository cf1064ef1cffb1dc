"""Predictions and labels that list their keypoints otherwise."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import foveal
from foveal.core.errors import InputError
from foveal.geometry.skeleton import Skeleton
from foveal.inference.evaluation import found_in_split
from foveal.labels.dataset import Dataset, Split
from foveal.labels.writing import write_dataset
from foveal.metrics.splits import score_split
from tests.arrows import CLASSES, arrows

IMAGE, OBJECTS = arrows(np.random.default_rng(0), (64, 64), np.array([[16, 16], [46, 46]]))
ALIKE = [(("Right", "LEFT"), [1, 0]), (("1", "2"), [0, 1]), (("right",), [1])]


def labelled(folder, names=CLASSES.skeleton.names, order=(0, 1)):
    Image.fromarray(IMAGE).save(file := folder / "a.png")
    objects = OBJECTS.replace(keypoints=OBJECTS.keypoints[:, list(order)])
    return Split.from_instances(replace(CLASSES, skeleton=Skeleton(names)), [file], [(64, 64)], [objects])


def written(split, folder):
    write_dataset(Dataset("coco", split.class_map, {"val": split}), folder, "coco")
    return folder / "annotations/val.json"


def evaluated(split):
    card = SimpleNamespace(classes=CLASSES, architecture=SimpleNamespace(keypoints=2))
    model = SimpleNamespace(card=card, tile=None, detect=lambda *_: [(0, OBJECTS.replace(scores=[1, 1]))])
    return score_split(split, list(found_in_split(model, split, "data")), False)


@pytest.mark.parametrize(("names", "order"), ALIKE)
def test_points_are_matched_by_name_in_eval_and_in_a_label_file(names, order, tmp_path):
    split = labelled(tmp_path, names, order)
    assert evaluated(split)["keypoints"]["AP"] == pytest.approx(1)
    scores = foveal.score(written(labelled(tmp_path), tmp_path / "found"), written(split, tmp_path / "true"))
    assert (scores["keypoints"]["AP"], scores["obb"]["AP"]) == pytest.approx((1, 1))


def test_unrelated_points_get_no_score(tmp_path):
    split = labelled(tmp_path, ("tip",), [0])
    assert "keypoints" not in evaluated(split)
    with pytest.raises(InputError, match="none of its keypoints"):
        foveal.score(written(labelled(tmp_path), tmp_path / "found"), written(split, tmp_path / "true"))
