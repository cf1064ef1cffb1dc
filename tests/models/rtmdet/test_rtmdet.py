from math import log

import pytest
import torch

from foveal.models.dense.grid import boxes_from_distances
from foveal.models.rtmdet.network import RtmdetOutputs, SharedConv
from tests.models.dense import plain
from tests.models.dense.scenes import build, grid_for, random_predictions, random_targets, targets_of


@pytest.fixture(scope="module")
def tiny():
    return build("rtmdet-tiny", 2)


@pytest.mark.parametrize(("name", "raw"), [("rtmdet-s", float), ("rtmdet-m", log)])
def test_distances_run_from_a_cells_corner_and_are_clipped_only_to_predict(name, raw):
    detector = build(name, 1).eval().requires_grad_(False)
    for layer in detector.box_layers:
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor([raw(cells) for cells in (0.5, 2, 4, 3)]))
    outputs = detector(torch.zeros(1, 3, 32, 64))
    point = 37  # (16, 16), at stride 16
    assert outputs.boxes[0, point].tolist() == pytest.approx([8, -16, 80, 64])
    boxes, scores = detector.candidates(outputs)
    assert boxes[0, point].tolist() == pytest.approx([8, 0, 64, 32])
    assert scores[0, point].item() == pytest.approx(0.01, rel=0.01)


def test_losses_by_hand(tiny):
    # Only (8, 8) is inside the object. Its box shares 32 of a union of 96, in a hull of 96.
    grid = grid_for(32, 32, offset=0)
    boxes = boxes_from_distances(grid.points, torch.tensor([0.0, 4, 8, 4]))[None]
    outputs = RtmdetOutputs(torch.zeros(1, 21, 2), boxes, grid, (32, 32))
    losses = tiny.losses(outputs, targets_of([(4, 4, 12, 12, 1)]))
    assert {name: loss.total.item() for name, loss in losses.items()} == pytest.approx(
        {"class": log(2) * (41 / 4 + (1 / 2 - 1 / 3) ** 2), "box": 2 * 1 / 3 * (1 - 1 / 3)}
    )
    assert [loss.count.item() for loss in losses.values()] == pytest.approx([1 / 3] * 2)


def test_losses_of_a_batch_are_the_plain_sums(tiny):
    grid, targets = grid_for(96, 128, offset=0), random_targets(0, (2, 0, 9), 96, 128, 2)
    logits, boxes = random_predictions(0, grid, targets, 2)
    scores, box = torch.zeros_like(logits), 0
    for image, positives in enumerate(plain.run(plain.soft_label, logits, boxes, grid, targets)):
        for point, (index, y) in positives.items():
            scores[image, point, targets.classes[image, index]] = y
            box += y * (1 - plain.giou(boxes[image, point].tolist(), targets.boxes[image, index].tolist()))
    classes = sum(map(plain.quality_focal, logits.flatten().tolist(), scores.flatten().tolist()))
    losses = tiny.losses(RtmdetOutputs(logits, boxes, grid, (96, 128)), targets)
    assert box > 1
    assert [loss.total.item() for loss in losses.values()] == pytest.approx([classes, 2 * box], rel=1e-4)


def test_levels_share_a_convolution_but_not_its_statistics():
    layer, level = SharedConv(2), torch.randn(2, 2, 4, 4)
    layer([level, 2 * level, 3 * level])
    means = torch.stack([norm.running_mean for norm in layer.norms])
    torch.testing.assert_close(means, 0.1 * torch.tensor([[1], [2], [3]]) * layer.conv(level).mean(dim=(0, 2, 3)))
