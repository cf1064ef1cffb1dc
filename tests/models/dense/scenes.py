"""Seeded inputs for the dense detectors' tests."""

import numpy as np
import torch

from foveal.core.instances import Instances
from foveal.models.catalogue import build_detector, name_architecture
from foveal.models.dense.grid import boxes_from_distances, grid_of
from foveal.models.detector import Targets

STRIDES = (8, 16, 32)


def build(name, class_count, backbone=None):
    torch.manual_seed(0)
    return build_detector(name_architecture(name, backbone), class_count)


def grid_for(height, width, offset=0.5, device="cpu"):
    maps = [torch.empty(1, 1, height // stride, width // stride, device=device) for stride in STRIDES]
    return grid_of(maps, STRIDES, offset)


def targets_of(*images):
    """Each image is a list of (x1, y1, x2, y2, class)."""
    rows = [np.array(objects, float).reshape(-1, 5) for objects in images]
    return Targets.pad([Instances(objects[:, :4], objects[:, 4]) for objects in rows])


def random_targets(seed, counts, height, width, class_count):
    """Objects from under a cell to half the image across, which overlap freely."""
    rng = np.random.default_rng(seed)
    images = []
    for count in counts:
        centres = rng.uniform((0, 0), (width, height), (count, 2))
        halves = np.exp(rng.uniform(np.log(2), np.log(min(height, width) / 2), (count, 1)))
        halves = halves * rng.uniform(0.7, 1.3, (count, 2))
        boxes = np.hstack([centres - halves, centres + halves]).clip(0, [width, height] * 2)
        images.append(Instances(boxes, rng.integers(class_count, size=count)))
    return Targets.pad(images)


def random_predictions(seed, grid, targets, class_count):
    """Logits and boxes like those of a half-trained model: half of the boxes are roughly the nearest object's."""
    torch.manual_seed(seed)
    shape = (len(targets.boxes), len(grid.points))
    boxes = boxes_from_distances(grid.points, torch.rand(*shape, 4) * 3 * grid.strides[:, None])
    centres = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
    nearest = torch.cdist(grid.points.expand(*shape, 2), centres).argmin(dim=2)
    rough = targets.boxes.take_along_dim(nearest[..., None], dim=1)
    rough = rough + 0.1 * (rough[..., 2:] - rough[..., :2]).repeat(1, 1, 2) * torch.randn(*shape, 4)
    useful = (torch.rand(shape) < 0.5) & targets.present.gather(1, nearest)
    return 2 * torch.randn(*shape, class_count) - 2, torch.where(useful[..., None], rough, boxes)


def coloured_rectangles(count, side):
    """(count, side, side, 3) noisy pixels, each with a red (class 0) and a blue (class 1) rectangle, and targets."""
    rng = np.random.default_rng(0)
    pixels, images = rng.integers(90, 140, (count, side, side, 3), np.uint8), []
    for image in pixels:
        objects = []
        for half, kind in enumerate(rng.permutation(2)):
            width, height = rng.integers(side // 4, side // 2), rng.integers(side // 4, 3 * side // 4)
            left, top = half * side // 2 + rng.integers(side // 2 - width), rng.integers(side - height)
            image[top : top + height, left : left + width] = [(230, 30, 30), (30, 30, 230)][kind]
            objects.append((left, top, left + width, top + height, kind))
        images.append(objects)
    return torch.from_numpy(pixels), targets_of(*images)
