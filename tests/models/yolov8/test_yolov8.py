from math import log

import pytest
import torch

from foveal.core.card import Architecture
from foveal.models.catalogue import build_detector
from foveal.models.yolov8.loss import Yolov8Outputs, distribution_focal_loss, mean_distances, yolov8_losses
from tests.models.dense import plain
from tests.models.dense.scenes import build, grid_for, random_targets, targets_of


def test_an_edge_lies_at_the_mean_of_its_bins():
    logits, bins = torch.full((1, 21, 2), -20.0), torch.full((1, 21, 4, 16), -50.0)
    point = 19  # (24, 24), at stride 16
    logits[0, point] = torch.tensor([0, log(3)])
    bins[0, point, [0, 1, 1, 2, 3], [1, 0, 1, 2, 15]] = 0
    (found,) = build("yolov8-n", 2).decode(Yolov8Outputs(logits, bins.flatten(2), grid_for(32, 32)), 0.1)
    assert found.boxes.flatten().tolist() == pytest.approx([8, 16, 56, 264] * 2)
    assert (found.classes.tolist(), found.scores.tolist()) == ([1, 0], pytest.approx([0.75, 0.5]))


@pytest.mark.parametrize(("distance", "expected"), [(2, 2), (2.25, 2.25), (-1, 0), (40, 14.99)])
def test_distribution_focal_loss_shares_the_two_nearest_bins(distance, expected):
    assert distribution_focal_loss(-torch.arange(16.0), torch.tensor(distance)).item() == pytest.approx(expected)


def test_losses_by_hand():
    # Only (12, 12) is inside the object. It gives a square of 16 around one of 7: an IoU, and a CIoU, of 49 / 256.
    bins = torch.full((1, 21, 4, 16), -50.0)
    bins[..., :3] = 0
    outputs = Yolov8Outputs(torch.full((1, 21, 2), -log(3)), bins.flatten(2), grid_for(32, 32))
    losses, y = yolov8_losses(outputs, targets_of([(8.5, 8.5, 15.5, 15.5, 1)])), 49 / 256
    assert {name: loss.total.item() for name, loss in losses.items()} == pytest.approx(
        {"class": 0.5 * (42 * log(4 / 3) + y * log(3)), "box": 7.5 * y * (1 - y), "dfl": 1.5 * y * log(3)}, rel=1e-4
    )
    assert [loss.count.item() for loss in losses.values()] == pytest.approx([y] * 3, rel=1e-4)


def test_losses_of_a_batch_are_the_plain_sums():
    torch.manual_seed(0)
    grid, targets = grid_for(96, 128), random_targets(0, (2, 0, 9), 96, 128, 3)
    bins = torch.randn(3, 252, 4, 16) - 0.5 * torch.arange(16)
    outputs = Yolov8Outputs(torch.randn(3, 252, 3), bins.flatten(2), grid)
    boxes, scores, box, dfl = outputs.boxes(), torch.zeros(3, 252, 3), 0, 0
    for image, positives in enumerate(plain.run(plain.task_aligned, outputs.logits, boxes, grid, targets)):
        for point, (index, y) in positives.items():
            wanted, (x0, y0) = targets.boxes[image, index].tolist(), grid.points[point].tolist()
            scores[image, point, targets.classes[image, index]] = y
            box += y * (1 - plain.ciou(boxes[image, point].tolist(), wanted))
            for edge, pixels in enumerate((x0 - wanted[0], y0 - wanted[1], wanted[2] - x0, wanted[3] - y0)):
                z, chances = (
                    min(max(pixels / grid.strides[point].item(), 0), 14.99),
                    bins[image, point, edge].softmax(0),
                )
                dfl -= y / 4 * ((int(z) + 1 - z) * log(chances[int(z)]) + (z - int(z)) * log(chances[int(z) + 1]))
    classes = torch.nn.functional.binary_cross_entropy_with_logits(outputs.logits, scores, reduction="sum").item()
    assert box > 1
    assert {name: loss.total.item() for name, loss in yolov8_losses(outputs, targets).items()} == pytest.approx(
        {"class": 0.5 * classes, "box": 7.5 * box, "dfl": 1.5 * dfl}, rel=1e-4
    )


def test_scores_start_rare_and_edges_two_cells_away():
    detector = build("yolov8-n", 5)
    assert [layer.bias[0].exp().item() for layer in detector.class_layers] == pytest.approx(
        [1 / 6400, 1 / 1600, 1 / 400]
    )
    for layer in detector.box_layers:
        assert mean_distances(layer.bias.view(4, 16).softmax(dim=1)).tolist() == pytest.approx([2] * 4, abs=0.01)


def test_the_class_towers_can_keep_their_width_when_the_classes_change():
    with torch.device("meta"):
        coco, tuned = build("yolov8-n", 80), build_detector(Architecture("yolov8-n", options={"class_width": 80}), 3)
    assert str(tuned.class_towers) == str(coco.class_towers) != str(build("yolov8-n", 3).class_towers)
