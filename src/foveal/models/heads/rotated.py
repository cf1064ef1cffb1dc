"""Rotated boxes in two steps, after Ding et al., "RoI Transformer" (2019).

The first turns an upright box. The second looks along that estimate and corrects it, which a thin object needs.
Neither loss depends on which of its forms a box is given in, and both see the angle of a square.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.limits import ROTATED_MAX_IOU, ROTATED_RIVALS
from foveal.geometry import ROTATED_BOXES
from foveal.geometry.rotated import hulls_of, rotated_ious
from foveal.models.devices import to_device
from foveal.models.heads.decoders import DROPPED, Revision
from foveal.models.heads.regions import RegionHead, RegionTargets, block, cell_centres, sample

_CELLS, _WIDTH = 10, 32
_MARGIN, _LENGTH_MARGIN, _PIXEL_MARGIN = 1.2, 0.2, 6.0
"""A region's side is a multiple of the box's, plus a share of its longer side, plus some pixels."""
_REACH = 0.1
"""A unit of the second step's output, as a share of the region."""
_JITTER = 0.8
"""The largest deviation of the errors that training adds to its starts, in those units."""
_FAR = 1e12


class _Regressor(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(block(_WIDTH, _WIDTH), block(_WIDTH, _WIDTH, 2), nn.Flatten())
        self.seen, self.shape = nn.Linear(_WIDTH * (_CELLS // 2) ** 2, 4 * _WIDTH), nn.Linear(2, 4 * _WIDTH)
        self.last = nn.Linear(4 * _WIDTH, outputs)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor, size: tuple[int, int], regions: Tensor, sides: Tensor) -> Tensor:
        """(B, N, outputs) for (B, N, 5) rotated regions, around boxes with (B, N, 2) sides."""
        spread = regions[:, :, None, None]
        points = spread[..., :2] + _turned(cell_centres(_CELLS, regions) * spread[..., 2:4], spread[..., 4])
        seen = self.seen(self.tower(sample(features, size, points)))
        outputs: Tensor = self.last(F.silu(seen + self.shape(sides / regions[..., 2:4]).flatten(0, 1)))
        return outputs.view(*regions.shape[:2], outputs.shape[1])


class RotatedBoxHead(RegionHead):
    geometry, loss_name, per_image, costly = ROTATED_BOXES, "rotated", 8, True
    placeholder = np.array([0.5, 0.5, 1, 1, 0])
    max_iou = 0.8  # Slanted neighbours have much the same upright box.

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(channels, _WIDTH)
        self.turn, self.correct = _Regressor(7), _Regressor(6)

    def predict(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, 6) boxes, with the longer side as the width, and the IoU that each expects to have."""
        features, size = outputs.regions[images], outputs.size
        once, _ = self._corrected(features, size, _decoded(*self._first(features, size, boxes)))
        twice, logits = self._corrected(features, size, once)
        x, y, width, height, angle = twice.unbind(2)
        angle = angle + (height > width) * (math.pi / 2)
        angle = angle - math.pi * (angle / math.pi + 0.5).floor()
        sides = torch.maximum(width, height), torch.minimum(width, height)
        return torch.stack([x, y, *sides, angle, logits.sigmoid()], dim=2)

    def revise(self, values: Tensor, classes: Tensor, scores: Tensor) -> Revision[Tensor]:
        """Scores times quality, then Fast NMS (Bolya et al., 2019) by the exact IoU, in operators that ONNX has."""
        values, quality = values.split([5, 1], dim=2)
        scores = scores * quality[..., 0]
        x, y, order = values[..., 0], values[..., 1], torch.arange(values.shape[1], device=values.device)
        margins = scores[:, None] - scores[:, :, None]
        is_beaten = (margins > 0) | ((margins == 0) & (order[:, None] > order))
        distances = (x[:, :, None] - x[:, None]).square() + (y[:, :, None] - y[:, None]).square()
        distances = distances.where((classes[:, :, None] == classes[:, None]) & is_beaten, _FAR)
        nearest, rivals = F.pad(distances, (0, ROTATED_RIVALS), value=2 * _FAR).topk(ROTATED_RIVALS, largest=False)
        rivals = rivals.where(nearest < _FAR, 0).flatten(1)[..., None].expand(-1, -1, 5)
        ious = rotated_ious(values[:, :, None], values.gather(1, rivals).view(*nearest.shape, 5), torch)
        survives = ious.where(nearest < _FAR, 0).amax(dim=2) <= ROTATED_MAX_IOU
        return Revision(values, hulls_of(values, torch), scores.where(survives, DROPPED))

    def loss(self, features: Tensor, size: tuple[int, int], targets: RegionTargets) -> tuple[Tensor, Tensor]:
        truth, (codes, regions) = targets.values, self._first(features, size, targets.boxes)
        weights = to_device(torch.tensor([2, 2, 1, 0.5, 0.5, 0.25, 0.25]), codes.device)
        first = (codes - _encoded(truth, regions)).abs() @ weights
        # Every other start is a true box, as the second step must also leave a good box where it is.
        is_true = torch.arange(truth.shape[1], device=truth.device)[:, None] % 2 == 1
        starts = torch.where(is_true, truth, _decoded(codes.detach(), regions))
        errors = _JITTER * torch.rand_like(truth[..., :1]) * torch.randn_like(truth).clamp(-2.5, 2.5)
        found, quality = self._corrected(features, size, _moved(starts, errors))
        ious = rotated_ious(found, truth, torch)
        # The IoU has no gradient where boxes do not touch.
        apart = ((found[..., :2] - truth[..., :2]).abs() / regions[..., 2:4]).sum(dim=2)
        second = 2 * (1 - ious) + apart + F.binary_cross_entropy_with_logits(quality, ious.detach(), reduction="none")
        return (targets.weights * (first + second)).sum(), targets.weights.sum()

    def _first(self, features: Tensor, size: tuple[int, int], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The codes of (B, N, 4) boxes' objects, and the square regions that they refer to."""
        centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        side, level = _MARGIN * sides.amax(dim=2, keepdim=True) + _PIXEL_MARGIN, torch.zeros_like(sides[..., :1])
        regions = torch.cat([centres, side, side, level], dim=2)
        upright = _encoded(torch.cat([centres, sides, level], dim=2), regions)
        return upright + self.turn(features, size, regions, sides), regions

    def _corrected(self, features: Tensor, size: tuple[int, int], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Better (B, N, 5) boxes, and the (B, N) logits of their IoU with their objects."""
        regions = torch.cat([boxes[..., :2], _region_sides(boxes), boxes[..., 4:]], dim=2)
        outputs = self.correct(features, size, regions, boxes[..., 2:4])
        return _moved(boxes, outputs[..., :5]), outputs[..., 5]


def _encoded(boxes: Tensor, regions: Tensor) -> Tensor:
    """(..., 7) alike for every form of a box: centre, scale, stretch at twice the angle, and four times the angle."""
    sides, angle = (boxes[..., 2:4] / regions[..., 2:4]).log(), boxes[..., 4:]
    stretch = sides[..., :1] - sides[..., 1:]
    turns = stretch * (2 * angle).cos(), stretch * (2 * angle).sin(), (4 * angle).cos(), (4 * angle).sin()
    return torch.cat([(boxes[..., :2] - regions[..., :2]) / regions[..., 2:4], sides.mean(-1, True), *turns], dim=-1)


def _decoded(codes: Tensor, regions: Tensor) -> Tensor:
    """The stretch tells the angle of a long box, and the last two values that of a square."""
    scale, cos2, sin2, cos4, sin4 = codes[..., 2:].unbind(-1)
    angle = torch.atan2(sin4 + 2 * cos2 * sin2, cos4 + cos2 * cos2 - sin2 * sin2) / 4
    stretch = (cos2 * (2 * angle).cos() + sin2 * (2 * angle).sin()) / 2
    sides = torch.stack([scale + stretch, scale - stretch], dim=-1).clamp(-6, 1).exp() * regions[..., 2:4]
    return torch.cat([regions[..., :2] + codes[..., :2] * regions[..., 2:4], sides, angle[..., None]], dim=-1)


def _region_sides(boxes: Tensor) -> Tensor:
    sides = boxes[..., 2:4]
    return _MARGIN * sides + _LENGTH_MARGIN * sides.amax(dim=-1, keepdim=True) + _PIXEL_MARGIN


def _moved(boxes: Tensor, moves: Tensor) -> Tensor:
    """By (..., 5) moves along and across themselves. A unit turns a thin box less than a square one."""
    reach, moves = _region_sides(boxes), _REACH * moves
    centres = boxes[..., :2] + _turned(moves[..., :2] * reach, boxes[..., 4])
    turn = 2 * moves[..., 4:] * reach.amin(dim=-1, keepdim=True) / reach.amax(dim=-1, keepdim=True)
    return torch.cat([centres, boxes[..., 2:4] * (2 * moves[..., 2:4]).clamp(-2, 2).exp(), boxes[..., 4:] + turn], -1)


def _turned(points: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = points.unbind(-1), angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
