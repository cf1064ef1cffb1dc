from math import atan, pi

import pytest
import torch
import torch.nn.functional as F

from foveal.models import postprocess
from foveal.models.dense.csp import ChannelGate, Convs, Spp
from foveal.models.dense.softplus import softplus
from foveal.models.overlap import ciou
from foveal.models.postprocess import nms
from tests.models.dense import plain
from tests.models.dense.scenes import grid_for, random_targets

UNLIKE = 4 / pi**2 * (atan(2) - atan(1)) ** 2


def test_points_run_by_level_then_by_row():
    grid = grid_for(32, 64)
    assert grid.points[[0, 1, 8, 32, 36, 41]].tolist() == [[4, 4], [12, 4], [4, 12], [8, 8], [8, 24], [48, 16]]
    assert grid.strides.tolist() == [8] * 32 + [16] * 8 + [32] * 2


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((0, 0, 2, 2), 1),
        ((1, 1, 3, 3), 1 / 7 - 2 / 18),
        ((4, 4, 6, 6), -32 / 72),
        ((0, 0, 4, 2), 1 / 2 - 1 / 20 - UNLIKE**2 / (1 / 2 + UNLIKE)),
    ],
)
def test_ciou_by_hand(box, expected):
    assert ciou(torch.tensor([0.0, 0, 2, 2]), torch.tensor(box).float()).item() == pytest.approx(expected, abs=1e-6)


def test_ciou_broadcasts():
    first, second = random_targets(0, (12, 12), 64, 64, 1).boxes
    expected = [[plain.ciou(a, b) for b in second.tolist()] for a in first.tolist()]
    torch.testing.assert_close(ciou(first[:, None], second), torch.tensor(expected))


def test_ciou_holds_the_shape_penaltys_weight_constant():
    box = torch.tensor([0.0, 0, 4, 2], requires_grad=True)
    ciou(box, torch.tensor([0.0, 0, 2, 2])).backward()
    # By the right edge x: the IoU is 2 / x, the distance term (x/2 - 1)^2 / (x^2 + 4), and the angle atan(x / 2).
    shape = UNLIKE / (1 / 2 + UNLIKE) * 8 / pi**2 * (atan(2) - atan(1)) / 10
    assert box.grad[2].item() == pytest.approx(-1 / 8 - (20 - 8) / 400 - shape, abs=1e-6)


def test_softplus_is_pytorchs():
    logits = torch.cat([torch.linspace(-30, 30, 999), torch.tensor([0, -1e4, 1e4])]).requires_grad_()
    ours, theirs = softplus(logits), F.softplus(logits)
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=2e-7)
    gradients = [torch.autograd.grad(3 * values.sum(), logits) for values in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=0)


def test_chained_pools_are_pools_of_5_9_and_13():
    spp, maps = Spp(4, Convs()).eval(), torch.randn(1, 4, 15, 17)
    pooled = [F.max_pool2d(spp.reduce(maps), side, 1, side // 2) for side in (1, 5, 9, 13)]
    torch.testing.assert_close(spp(maps), spp.merge(torch.cat(pooled, dim=1)))


def test_the_gate_is_a_hard_sigmoid_of_the_mean():
    gate = ChannelGate(1)
    gate.load_state_dict({"weigh.weight": torch.ones(1, 1, 1, 1), "weigh.bias": torch.tensor([-0.5])})
    assert gate(torch.tensor([[[[1.0, 3.0]]]])).flatten().tolist() == [0.75, 2.25]


def test_suppression_is_within_a_class_and_drops_empty_boxes(monkeypatch):
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 10], [5, 5, 5, 9]]] * 2)
    scores = torch.tensor([[[0.5, 0.125], [0.375, 0.75], [0.25, 0], [1, 1]], [[0, 0]] * 4])
    found, nothing = (nms(*image, 0.25, 0.7, 9).instances() for image in zip(boxes, scores, strict=True))
    assert (found.scores.tolist(), found.classes.tolist()) == ([0.75, 0.5, 0.25], [1, 0, 0])
    assert found.boxes.tolist() == boxes[0, [1, 0, 2]].tolist()
    assert len(nothing) == 0
    assert nms(boxes[0], scores[0], 0.25, 0.9, limit=3).scores.tolist() == [0.75, 0.5, 0.375]
    monkeypatch.setattr(postprocess, "CANDIDATES_PER_OBJECT", 1)
    assert nms(boxes[0], scores[0], 0.25, 0.7, limit=3).scores.tolist() == [0.75, 0.5]
