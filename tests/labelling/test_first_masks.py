import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F

from foveal.labelling.maskcut.first_masks import elect, first_masks, objectness
from foveal.labelling.maskcut.maskcut import Proposal, cut_vectors, foreground_parts, outline, pictured, propose
from foveal.labelling.maskcut.patches import Patches


def tokens_of(kinds):
    """(1, H, W, C) from a grid of whole numbers: patches of one number look alike, and unlike all others."""
    noise = torch.randn(*kinds.shape, 16, generator=torch.Generator().manual_seed(0))
    return F.normalize(F.one_hot(torch.from_numpy(kinds), 16) + 0.05 * noise, dim=2)[None]


@pytest.mark.parametrize("seed", range(4))
def test_the_cut_is_the_second_generalised_eigenvector(seed):
    points = np.random.default_rng(seed).normal(size=(200, 3)) * [2.5, 1, 1]
    weights = np.where(np.linalg.norm(points[:, None] - points, axis=2) < 3.5, 1, 1e-5)
    weights[:20] = weights[:, :20] = 0
    degrees = np.diag(weights.sum(axis=1)[20:])
    expected = scipy.linalg.eigh(degrees - weights[20:, 20:], degrees)[1][:, 1]
    got = cut_vectors(torch.tensor(weights, dtype=torch.float32)[None])[0].numpy()
    assert not got[:20].any()
    assert got[20:] * np.sign(got[20:] @ expected) == pytest.approx(expected, abs=0.01 * np.abs(expected).max())


def test_graphs_with_nothing_to_cut_give_finite_vectors():
    assert cut_vectors(torch.stack([torch.zeros(30, 30), torch.ones(30, 30), torch.eye(30)])).isfinite().all()


def test_the_foreground_has_the_extreme_patch_unless_it_lies_along_the_rim():
    vector, free = np.ones((4, 6)), np.ones((4, 6), bool)
    vector[1:3, 1], vector[1, 4], rim = -2, -3, outline(free)
    assert [np.argwhere(part).tolist() for part in foreground_parts(vector, free, rim)] == [[[1, 4]], [[1, 1], [2, 1]]]
    vector[0, 0] = 3.5
    assert [int(part.sum()) for part in foreground_parts(vector, free, rim)] == [1, 2]


def test_objectness_falls_at_the_rim_and_where_little_attention_is():
    patches, attention, whole = np.zeros((10, 10), bool), np.ones((10, 10)), np.ones((10, 10), bool)
    patches[:3, 4:7] = True
    assert objectness(patches, attention, whole) == pytest.approx((1 - 3 / 8) ** 2 / 2)
    assert objectness(np.roll(patches, 2, axis=0), attention + 4 * np.roll(patches, 2, axis=0), whole) == 1


def test_each_pass_finds_something_new_on_a_grid_that_is_not_square():
    kinds = np.zeros((10, 17), np.int64)
    kinds[2:6, 2:7], kinds[5:9, 10:15] = 1, 2
    found = [proposal.patches for proposal in propose(tokens_of(kinds), kinds >= 0, shares=(0.5,))]
    assert np.sum(found, axis=0).max() == 1
    for kind in (1, 2):
        assert any(np.array_equal(patches, kinds == kind) for patches in found)


def test_a_part_too_small_to_propose_leaves_the_graph_too(monkeypatch):
    degrees = []

    def lone_patch(weights):
        degrees.append(weights[0, 8].sum().item())
        return torch.eye(30)[None, 8]

    monkeypatch.setattr("foveal.labelling.maskcut.maskcut.cut_vectors", lone_patch)
    assert propose(tokens_of(np.zeros((5, 6), np.int64)), np.ones((5, 6), bool), shares=(0.5,)) == []
    assert degrees[0] > degrees[1] == 0


def test_votes_pool_where_proposals_nearly_coincide():
    def row(start, stop, weight):
        return Proposal(((np.arange(12) >= start) & (np.arange(12) < stop))[None], weight)

    first, second = elect([row(8, 12, 0.35), row(0, 5, 0.3), row(1, 5, 0.1), row(5, 7, 0.01)])
    assert (first.score, second.score) == pytest.approx((0.4, 0.35))
    assert first.agreement[0, :6] == pytest.approx([0.75, 1, 1, 1, 1, 0])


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
