import numpy as np
import pytest

from foveal.geometry import KEYPOINTS
from foveal.geometry.keypoints import renamed_points
from foveal.geometry.skeleton import COCO_SIGMAS, Skeleton, pairs_by_name
from foveal.geometry.warps import Warp, mirror, shift

SIZE = (50, 100)
FACE = Skeleton(("nose", "left_eye", "right_eye"), pairs=((1, 2),))
POINTS = np.array([[[10, 10, 2], [20, 5, 1], [0, 0, 0]]], np.float32)


def moved(matrix):
    return KEYPOINTS.of(FACE).warp(POINTS, Warp(matrix, (0, 0, 100, 50), SIZE, SIZE), np.zeros((1, 4)))[0].tolist()


def test_a_mirror_swaps_left_and_right_and_a_half_turn_does_not():
    assert moved(mirror(SIZE, True)) == [[90, 10, 2], [0, 0, 0], [80, 5, 1]]
    assert moved(mirror(SIZE, True, True)) == [[90, 40, 2], [80, 45, 1], [0, 0, 0]]


def test_a_point_that_leaves_the_picture_becomes_unlabelled_and_none_becomes_labelled():
    assert moved(shift(-15, 20)) == [[0, 0, 0], [5, 25, 1], [0, 0, 0]]
    assert moved(shift(5, 5))[2] == [0, 0, 0]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["nose", "left_eye", "right_eye"], ((1, 2),)),
        (["EarRight", "tail", "EarLeft", "L paw 1", "R paw 1"], ((0, 2), (3, 4))),
        (["top-left", "top-right", "bottom-right", "bottom-left"], ((0, 1), (2, 3))),
        (["head", "tail", "cleft", "cright"], ()),
        (["left_eye", "right_eye", "left_ear"], ()),
    ],
)
def test_pairs_follow_from_names(names, pairs):
    assert pairs_by_name(names) == pairs


def test_coco_s_sigmas_are_for_its_person_alone():
    from pycocotools.cocoeval import Params

    assert Skeleton(tuple(COCO_SIGMAS)).oks_sigmas == pytest.approx(Params("keypoints").kpt_oks_sigmas)
    assert FACE.oks_sigmas == (0.05,) * 3 and Skeleton(tuple("abcdefghijklmnopq")).oks_sigmas == (0.05,) * 17


def test_classes_with_different_points_share_those_of_one_name():
    classes = {"face": FACE, "fish": Skeleton(("tail", "nose"), links=((0, 1),)), "ball": None}
    joined = Skeleton.union(classes.items())
    assert joined.names == (*FACE.names, "tail") and {name: joined.of_class(name) for name in classes} == classes
    assert Skeleton.union([("a", FACE), ("b", FACE)]) == FACE
    assert renamed_points(POINTS, FACE, classes["fish"]).tolist() == [[[0, 0, 0], [10, 10, 2]]]
