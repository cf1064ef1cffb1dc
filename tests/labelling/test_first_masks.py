import numpy as np
import pytest
import scipy.linalg

from foveal import Instances
from foveal.geometry.masks import Rle, mask_array
from foveal.labelling.maskcut.first_masks import elect, first_masks
from foveal.labelling.maskcut.foreground import ForegroundProbe
from foveal.labelling.maskcut.graph import PatchGraph
from foveal.labelling.maskcut.objectness import objectness
from foveal.labelling.maskcut.padding import pictured
from foveal.labelling.maskcut.patches import Patches
from foveal.labelling.maskcut.proposals import cut_vectors, propose


def tokens_of(kinds):
    """(H, W, C) from a grid of whole numbers: patches of one number look alike, and unlike all others."""
    tokens = np.eye(16)[kinds] + np.random.default_rng(0).normal(0, 0.05, (*kinds.shape, 16))
    return (tokens / np.linalg.norm(tokens, axis=2, keepdims=True)).astype(np.float32)


def graph_of(kinds, attention=0.0):
    return PatchGraph.of(Patches(tokens_of(kinds), np.zeros(kinds.shape) + attention), kinds >= 0)


def log_odds(kinds, masks, attention=0.0, foreground=None):
    return objectness(np.array([mask.ravel() for mask in masks]), graph_of(kinds, attention), foreground)


@pytest.mark.parametrize("seed", range(4))
def test_the_cuts_are_the_generalised_eigenvectors_from_the_second(seed):
    points = np.random.default_rng(seed).normal(size=(100, 3)) * [2.5, 1, 1]
    weights = np.where(np.linalg.norm(points[:, None] - points, axis=2) < 3.5, 1, 1e-5)
    degrees = np.diag(weights.sum(axis=1))
    expected = scipy.linalg.eigh(degrees - weights, degrees)[1].T[1:4]
    got = cut_vectors(weights, 3)
    assert got * np.sign(np.vecdot(got, expected))[:, None] == pytest.approx(expected, abs=1e-6)


def test_every_object_is_proposed_once_and_look_alikes_apart():
    kinds, objects = np.zeros((12, 20), np.int64), np.zeros((12, 20), np.int64)
    places = [(1, 1, 1), (1, 7, 1), *((kind, 1 + kind % 2 * 6, 2 * kind) for kind in range(3, 9))]
    for number, (kind, top, left) in enumerate(places):
        kinds[top : top + 2, left : left + 3], objects[top : top + 2, left : left + 3] = kind, number + 1
    proposals = propose(graph_of(kinds))
    assert [(proposals == (objects == number).ravel()).all(axis=1).sum() for number in range(1, 9)] == [1] * 8


def test_a_whole_object_beats_its_part_its_halo_and_the_ground():
    kinds = np.zeros((12, 16), np.int64)
    kinds[4:8, 5:11], kinds[9:] = 1, 2
    part, halo = kinds == 1, kinds == 1
    part[:, 8:], halo[3:9, 4:12] = False, True
    whole, *others = log_odds(kinds, [kinds == 1, part, halo, kinds == 2, kinds == 0])
    assert whole > max(others) + 1


def test_attention_to_a_part_and_the_sets_foreground_each_decide_between_equals():
    kinds = np.zeros((12, 16), np.int64)
    kinds[4:8, 2:6], kinds[4:8, 10:14] = 1, 2
    both, attention = [kinds == 1, kinds == 2], np.zeros(kinds.shape)
    attention[4, 10:14] = 8
    assert np.diff(log_odds(kinds, both)) == pytest.approx(0, abs=0.5)
    assert np.diff(log_odds(kinds, both, attention)) == pytest.approx(2, abs=0.5)
    assert np.diff(log_odds(kinds, both, attention, foreground=1.0 * (kinds == 1))) < -5
    # One of two objects fits the foreground as well as one alone does.
    alone, together = (log_odds(kinds, both, foreground=1.0 * mask)[0] for mask in (kinds == 1, kinds > 0))
    assert together == pytest.approx(alone)


def test_the_probe_learns_what_most_images_agree_on_and_forgets_one_that_is_taken_out():
    kinds = np.zeros((12, 16), np.int64)
    kinds[4:8, 2:6], kinds[4:8, 10:14] = 1, 2

    def share(kind, score):
        mask = Rle.from_bitmap((kinds == kind).repeat(4, 0).repeat(4, 1))
        return ForegroundProbe.of(tokens_of(kinds), Instances([mask.box()], [0], [score], mask_array([mask])))

    def means(probe):
        return [probe(tokens_of(kinds))[kinds == kind].mean() for kind in range(3)]

    right, wrong = share(1, 1.0), share(2, 1.0)
    probe = sum([right] * 23 + [wrong] * 8 + [share(2, 0.1)] * 8, right)
    assert means(probe) == pytest.approx(np.array([0, 24, 8]) * 16 / (32 * 16 + 10), abs=0.03)  # 10 is the ridge.
    assert means(right + wrong - wrong) == pytest.approx(means(right), abs=1e-4)


def test_votes_pool_where_proposals_nearly_coincide_and_a_winner_puts_out_its_parts():
    spans, odds = [(8, 12), (0, 5), (1, 5), (0, 2)], [3.5, 3, 1.25, 2]
    proposals = np.array([(np.arange(12) >= start) & (np.arange(12) < stop) for start, stop in spans])
    first, second = elect(proposals, np.log(odds))
    assert (first.score, second.score) == pytest.approx((2 / 3, 3.5**0.5 / (1 + 3.5**0.5)))  # 3 + 0.8 x 1.25 is 4.
    assert first.agreement[:6] == pytest.approx([3 / 4.25, 1, 1, 1, 1, 0])


def test_masks_are_in_the_images_pixels_and_a_blank_image_has_none():
    kinds, image = np.zeros((10, 17), np.int64), np.full((200, 340, 3), 90, np.uint8)
    kinds[2:6, 3:9] = 1
    assert len(first_masks(image, Patches(tokens_of(kinds), np.ones(kinds.shape)))) == 0
    image[50:110, 70:170] = 200, 40, 40  # half a patch inside its patches
    found = first_masks(image, Patches(tokens_of(kinds), np.ones(kinds.shape)))
    assert found.boxes[0] == pytest.approx([70, 50, 170, 110], abs=1)
    assert found.masks[0].area() == pytest.approx(60 * 100, rel=0.02)


def test_a_picture_inside_black_padding_is_not_an_object():
    kinds = np.zeros((12, 16), np.int64)
    kinds[1:-1, 2:-2], kinds[4:7, 6:10] = 1, 2
    image = np.array([[0, 0, 0], [120, 120, 120], [220, 30, 30]], np.uint8)[kinds].repeat(8, 0).repeat(8, 1)
    assert (pictured(image, 12, 16) == (kinds > 0)).all()
    found = first_masks(image, Patches(tokens_of(kinds), np.ones(kinds.shape)))
    assert found.boxes[0] == pytest.approx([48, 32, 80, 56], abs=2)
    assert max(mask.area() for mask in found.masks) < 0.5 * 64 * (kinds > 0).sum()


def test_black_around_several_objects_is_their_ground():
    image = np.zeros((96, 128, 3), np.uint8)
    image[4:92, 4:50] = image[4:92, 78:124] = 200
    assert pictured(image, 12, 16).all()
