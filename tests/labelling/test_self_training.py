import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from foveal import Instances
from foveal.geometry.masks import Patch, Rle, mask_array
from foveal.labelling.discovery.folder import Entry
from foveal.labelling.discovery.rounds import confident_masks
from foveal.labelling.maskcut.grouping import embed, group
from foveal.labelling.maskcut.merging import merge_labels
from foveal.models.dense.assignment import Assignment
from foveal.models.dense.grid import grid_of
from foveal.models.dense.soft_labels import soft_label_losses
from tests.models.dense.scenes import targets_of


def test_drop_loss_spares_only_boxes_that_overlap_no_label():
    """Every score is a half, which costs ln 2 / 4 as background or as an object. The IoUs are 1, 0.02, 0.005, 0."""
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 1, 2], [0, 0, 1, 0.5], [20, 20, 30, 30]]).expand(2, 4, 4)
    positive = torch.tensor([[True, False, False, False], [False] * 4])
    assignment, targets = (
        Assignment(torch.zeros(2, 4).long(), positive, positive.float()),
        targets_of([(0, 0, 10, 10, 0)], []),
    )
    logits, grid = torch.zeros(2, 4, 1, requires_grad=True), grid_of([torch.zeros(2, 1, 2, 2)], [16])
    plain, dropped = (
        soft_label_losses(logits, boxes, grid, assignment, replace(targets, drop_loss=iou)) for iou in (None, 0.01)
    )
    assert (plain["class"].total.item(), dropped["class"].total.item()) == pytest.approx(
        (2 * math.log(2), 1.5 * math.log(2))
    )
    assert dropped["class"].count == plain["class"].count
    dropped["class"].total.backward()
    assert (logits.grad[..., 0] != 0).tolist() == [[True, True, False, False], [True] * 4]  # The second has no labels.


def strips(*spans, scores):
    """Masks that fill columns of a 4 x 40 image. The boxes are wrong on purpose."""
    masks = [Patch(start, 0, np.ones((4, stop - start), bool)).to_rle(4, 40) for start, stop in spans]
    return Instances([[0, 0, 40, 4]] * len(spans), [0] * len(spans), scores, mask_array(masks))


def spans_of(objects):
    return [tuple(mask.box()[[0, 2]].tolist()) for mask in objects.masks]


def test_merging_averages_scores_and_keeps_the_labels_masks():
    previous = strips((0, 10), (10, 20), (20, 30), scores=[0.9, 0.2, 0.1])
    predicted = strips((0, 8), (10, 14), (16, 20), (35, 35), (32, 40), (1, 4), scores=[0.7, 0.7, 0.6, 0.6, 0.5, 0.4])
    merged = merge_labels(previous, predicted)
    # Two objects replace the doubtful label that joined them, and a part of a better label is dropped.
    assert spans_of(merged) == [(0, 10), (10, 14), (16, 20), (32, 40), (20, 30)]
    assert merged.scores.tolist() == pytest.approx([0.9, 0.35, 0.3, 0.25, 0.05])
    assert merge_labels(predicted[:1], previous[:1]).scores.tolist() == pytest.approx([0.8])
    assert merged.boxes[1].tolist() == [10, 0, 14, 4]
    assert spans_of(merge_labels(previous, predicted[:0])) == spans_of(previous)
    assert spans_of(merge_labels(previous[:0], predicted[:1])) == [(0, 8)]
    assert len(merge_labels(previous[:0], predicted[:0])) == 0


def test_a_look_is_the_mean_token_under_the_mask():
    tokens, bitmap = np.zeros((2, 4, 3)), np.zeros((20, 40), bool)
    tokens[:, :, 2], tokens[0, 1], tokens[1, 2] = 1, np.eye(3)[0], np.eye(3)[1]
    bitmap[:10, 10:20], bitmap[10:, 20:30] = True, True
    objects = Instances([[10, 0, 30, 20]], [0], masks=mask_array([Rle.from_bitmap(bitmap)]))
    assert embed(objects, tokens)[0] == pytest.approx([0.5**0.5, 0.5**0.5, 0], abs=1e-4)


def test_groups_follow_looks_and_never_outnumber_them():
    kinds = np.random.default_rng(0).permutation([0] * 9 + [1] * 5 + [2] * 3)
    vectors = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.05, (17, 8))
    assert [kinds[members].tolist() for members in group(vectors, None, 0)] == [[0] * 9, [1] * 5, [2] * 3]
    assert [len(members) for members in group(np.ones((4, 8)), 3, 0)] == [4]


def test_doubtful_first_masks_are_not_trained_on():
    """The 90th percentile of the scores is 0.8, so those under 0.44 go."""
    mask = Patch(0, 0, np.ones((4, 4), bool)).to_rle(8, 8).counts
    scores = [[0.8, 0.45, 0.43], [0.8, 0.1], [0.2], []]
    first = [Entry(f"{number}.png", 8, 8, own, [mask] * len(own)) for number, own in enumerate(scores)]
    assert [entry.scores for entry in confident_masks(first)] == [[0.8, 0.45], [0.8]]
