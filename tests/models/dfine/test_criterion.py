"""Every value here is worked by hand from the papers' definitions."""

from math import log, sqrt

import numpy as np
import pytest
import torch

from foveal.models.dfine.criterion import Criterion, pool
from foveal.models.dfine.decoder import BINS, EdgeBins, Predictions
from foveal.models.queries.matching import Matcher, Objects

OBJECT = [0.5, 0.5, 0.4, 0.4]
LEFT_HALF = [0.4, 0.5, 0.2, 0.4]
"""IoU and GIoU 0.5 with the object; L1 distance 0.3."""
CORNER = [0.05, 0.05, 0.1, 0.1]
"""No overlap; the union is 0.17 and the enclosing box 0.49; L1 distance 1.5."""
BINS_OF_4 = EdgeBins(4)


def objects(*images):
    boxes = torch.tensor([box for image in images for box in image]).reshape(-1, 4)
    owners = torch.tensor([index for index, image in enumerate(images) for _ in image], dtype=torch.int64)
    return Objects(boxes, torch.zeros_like(owners), owners, tuple(map(len, images)))


def predictions(*boxes, layers=1):
    """For one image and two classes: every score is a half, every edge uniform, and every base box the object."""
    boxes = torch.tensor(boxes)[:, None]
    queries = boxes.shape[2]
    edges = torch.zeros(layers, 1, queries, 4, BINS)
    return Predictions(torch.zeros(len(boxes), 1, queries, 2), boxes, edges, torch.tensor([[OBJECT] * queries]))


def terms(predicted, truth=None, class_loss="vfl", denoised=None):
    losses = Criterion(BINS_OF_4, class_loss)(predicted, truth or objects([OBJECT]), denoised)
    return {name: (pytest.approx(loss.total.item(), rel=1e-5), loss.count.item()) for name, loss in losses.items()}


def test_varifocal_loss():
    predicted = predictions([CORNER, LEFT_HALF])
    predicted.logits[0, 0, 1, 0] = log(4)
    paired = -0.5 * (0.5 * log(0.8) + 0.5 * log(0.2))
    assert terms(predicted)["vfl"] == (paired + 3 * 0.75 * 0.5**2 * log(2), 1)


def test_matchability_aware_loss():
    predicted = predictions([CORNER, LEFT_HALF])
    predicted.logits[0, 0, 1, 0] = log(4)
    target = 0.5**1.5
    paired = -(target * log(0.8) + (1 - target) * log(0.2))
    assert terms(predicted, class_loss="mal")["mal"] == (paired + 3 * 0.5**1.5 * log(2), 1)


def test_class_losses_neither_move_boxes_nor_learn_through_their_weights():
    predicted = predictions([CORNER, LEFT_HALF])
    logits, boxes = predicted.logits.requires_grad_(), predicted.boxes.requires_grad_()
    Criterion(BINS_OF_4, "vfl")(predicted, objects([OBJECT]), None)["vfl"].total.backward()
    assert boxes.grad is None
    assert logits.grad.flatten().tolist() == pytest.approx([0.75 * 0.25 * 0.5] * 2 + [0, 0.75 * 0.25 * 0.5], abs=1e-6)


def test_box_losses():
    found = terms(predictions([CORNER, LEFT_HALF]))
    assert (found["l1"], found["giou"]) == ((5 * 0.3, 1), (2 * 0.5, 1))


def test_boxes_learn_from_every_layers_pairs_but_classes_from_their_own():
    found = terms(predictions([OBJECT, CORNER], [CORNER, LEFT_HALF]))
    assert found["l1"] == (5 * (1.5 + 0.3), 2)
    assert found["giou"] == (2 * (1 + 0.32 / 0.49 + 0.5), 2)
    assert found["l1_aux"] == (5 * (0 + 1.5), 2)
    assert found["vfl"] == ((0.5 + 3 * 0.1875) * log(2), 1)
    assert found["vfl_aux"] == ((1 + 3 * 0.1875) * log(2), 1)


def test_a_query_keeps_the_object_that_it_had_most_often():
    pairings = np.array([[[0, -1, 1, -1]], [[0, -1, -1, 1]], [[2, -1, -1, 0]], [[-1, -1, -1, -1]]])
    assert pool(pairings).tolist() == [[0, -1, 1, 0]]


def test_bins():
    assert (4 * BINS_OF_4.shifts[[0, 15, 16, 17, 31, 32]]).tolist() == pytest.approx(
        [-4, -0.07599, 0, 0.07599, 2, 4], abs=1e-5
    )


def test_fine_grained_loss():
    predicted = predictions([LEFT_HALF])
    # The object's edges lie 0.625, 1.75, 0.875 and -0.75 sides outside this box's. The end bins are at 0.5 and 1.
    predicted.base[0, 0] = torch.tensor([0.48, 0.75, 0.16, 0.2])
    predicted.edges[0, 0, 0, 0, 31] = log(8)
    predicted.edges[0, 0, 0, 1, 32] = log(32)
    predicted.edges[0, 0, 0, 2, 32] = log(3)
    predicted.edges[0, 0, 0, 3, [0, 1]] = torch.tensor([log(2), log(7)])
    left = -(0.75 * log(8 / 40) + 0.25 * log(1 / 40))
    top = -log(32 / 64)
    right = -(0.25 * log(1 / 35) + 0.75 * log(3 / 35))
    bottom = -(0.5 * log(2 / 40) + 0.5 * log(7 / 40))
    assert terms(predicted)["fgl"] == (0.15 * 0.5 * (left + top + right + bottom), 1)


def test_the_expected_box_of_the_target_distribution_is_the_box():
    torch.manual_seed(0)
    base = torch.rand(50, 4) * 0.2 + 0.4
    boxes = base + torch.randn(50, 4) * 0.03
    below, share = BINS_OF_4.targets(base, boxes)
    one_hot = torch.eye(BINS)
    chances = torch.lerp(one_hot[below], one_hot[below + 1], share[..., None])
    torch.testing.assert_close(BINS_OF_4.boxes(base, chances), boxes)


def peaked_teacher(queries):
    """The last of two layers gives one bin a half at temperature 5, so that its divergence from uniform is known."""
    predicted = predictions(queries, queries, layers=2)
    predicted.edges[1, ..., 0] = 5 * log(32)
    predicted.logits[1, 0, :, 1] = log(4)
    return predicted, 25 * (0.5 * log(33 / 2) + 0.5 * log(33 / 64))


def test_distillation_loss():
    predicted, divergence = peaked_teacher([LEFT_HALF, CORNER, CORNER])
    mixed = (1 * 0.5 * divergence + sqrt(2) * 0.8 * divergence) / (1 + sqrt(2))
    assert terms(predicted)["ddf_aux"] == (1.5 * mixed, 1)
    assert terms(predicted, objects([]))["ddf_aux"] == (1.5 * 0.8 * divergence, 1)


def test_no_query_on_an_ignore_region_is_distilled_unless_it_is_paired():
    predicted, divergence = peaked_teacher([LEFT_HALF, CORNER, CORNER])
    covered = objects([OBJECT])._replace(background=lambda boxes: torch.zeros_like(boxes[..., :1], dtype=torch.bool))
    assert terms(predicted, covered)["ddf_aux"] == (1.5 * 0.5 * divergence / (1 + sqrt(2)), 1)


def test_the_teacher_learns_nothing_from_its_students():
    predicted, _ = peaked_teacher([LEFT_HALF, CORNER])
    edges, logits = predicted.edges.requires_grad_(), predicted.logits.requires_grad_()
    Criterion(BINS_OF_4, "vfl")(predicted, objects([OBJECT]), None)["ddf_aux"].total.backward()
    assert (edges.grad[0].any(), edges.grad[1].any(), logits.grad) == (True, False, None)


def test_denoising_losses_keep_their_fixed_pairs():
    slots, divergence = peaked_teacher([LEFT_HALF, OBJECT, CORNER, OBJECT])
    found = terms(predictions([LEFT_HALF, CORNER, CORNER]), denoised=(slots, np.array([[0, -1, 0, -1]])))
    assert found["l1_dn"] == (2 * 5 * (0.3 + 1.5), 2)
    assert found["giou_dn"] == (2 * 2 * (0.5 + 1 + 0.32 / 0.49), 2)
    assert found["vfl_dn"] == (2 * (0.5 + 2 * 0.1875) * log(2) + 4 * 0.1875 * log(2) + 4 * 0.75 * 0.64 * log(5), 2)
    assert found["fgl_dn"] == (0.15 * 0.5 * 4 * (log(33) + log(32**5 + 32)), 2)
    mixed = (1 * 0.25 * divergence + sqrt(2) * 0.8 * divergence) / (1 + sqrt(2))
    assert found["ddf_dn"] == (1.5 * mixed, 1)


def test_matching_cost():
    scores, boxes = torch.tensor([[[[0.8, 0.1]]]]), torch.tensor([[[LEFT_HALF]]])
    focal = -0.25 * 0.2**2 * log(0.8) + 0.75 * 0.8**2 * log(0.2)
    assert Matcher().costs(scores, boxes, objects([OBJECT])).item() == pytest.approx(2 * focal + 5 * 0.3 + 2 * 0.5)


def test_objects_meet_only_the_queries_of_their_own_image():
    truth = objects([CORNER, OBJECT], [], [OBJECT, LEFT_HALF, CORNER])
    boxes = torch.tensor([[[OBJECT, CORNER], [OBJECT, CORNER], [CORNER, LEFT_HALF]]])
    scores = torch.full((1, 3, 2, 1), 0.5)
    assert Matcher().costs(scores, boxes, truth).shape == (1, 5, 2)
    assert Matcher().match(scores, boxes, truth).tolist() == [[[1, 0], [-1, -1], [4, 3]]]
