from math import log

import pytest
import torch

from foveal.models.yolox.loss import YoloxOutputs, yolox_losses
from tests.models.dense.scenes import build, grid_for, targets_of


def test_a_point_reports_its_best_class_alone():
    logits, objectness, codes = torch.zeros(1, 21, 2), torch.full((1, 21), -20.0), torch.zeros(1, 21, 4)
    point = 17  # column 1 and row 0, at stride 16
    logits[0, point, 1], objectness[0, point] = log(3), 0
    codes[0, point] = torch.tensor([0.25, 1, log(2), log(0.5)])
    detector, outputs = build("yolox-nano", 2), YoloxOutputs(logits, objectness, codes, grid_for(32, 32))
    (found,) = detector.decode(outputs, 0.1)
    assert found.boxes.flatten().tolist() == pytest.approx([4, 12, 36, 20])
    assert (found.classes.tolist(), found.scores.tolist()) == ([1], pytest.approx([0.375]))
    assert len(detector.decode(outputs, 0)[0]) == 21


def test_losses_by_hand():
    # All boxes are specks but that of column 1 and row 1 at stride 8, which is the object's left half.
    codes = torch.tensor([0.0, 0, -9, -9]).repeat(1, 21, 1)
    codes[0, 5] = torch.tensor([0.5, 0.5, 0, 0])
    outputs = YoloxOutputs(torch.full((1, 21, 2), log(3)), torch.full((1, 21), -log(4)), codes, grid_for(32, 32))
    losses = yolox_losses(outputs, targets_of([(8, 8, 24, 16, 1)]))
    assert {name: loss.total.item() for name, loss in losses.items()} == pytest.approx(
        {
            "class": log(4) + (log(4) + log(4 / 3)) / 2,
            "box": 5 * (1 - 1 / 4),
            "objectness": 20 * log(5 / 4) + log(5),
            "l1": 0.5 + log(2),
        }
    )
    assert [loss.count.item() for loss in losses.values()] == [1] * 4


def test_l1_waits_for_a_stage_and_scores_start_rare():
    detector = build("yolox-nano", 2)
    assert detector.loss_weights == {"class": 1, "box": 1, "objectness": 1, "l1": 0}
    biases = torch.cat([layer.bias for layer in (*detector.class_layers, *detector.objectness_layers)])
    assert biases.sigmoid().tolist() == pytest.approx([0.01] * 9)
