"""Masks from a tiny network that each point predicts for itself (Tian et al., "CondInst", 2020).

B images, P points, N objects of each image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.geometry import MASKS
from foveal.models.backbones import PYRAMID_STRIDES
from foveal.models.dense.assignment import Assignment
from foveal.models.dense.csp import Convs
from foveal.models.dense.detector import predictor
from foveal.models.dense.grid import Grid, by_level, predict_levels
from foveal.models.dense.soft_labels import MOST_POINTS
from foveal.models.detector import Loss, Targets
from foveal.models.heads.masks import MaskTargets, dice_loss

_CHANNELS = 8
_KERNEL_PARTS = (_CHANNELS * (_CHANNELS + 2), _CHANNELS * _CHANNELS, _CHANNELS, _CHANNELS, _CHANNELS, 1)
"""The weights of three layers, then their biases."""
_REACH_IN_CELLS = 8
"""Offsets from a point are measured in this many cells of its level."""
_MOST_MASKS = 100
"""An image with more positive points trains the masks of a random choice of them, which bounds memory."""
_LOSS_STRIDE = 4
_conv = Convs()


class DynamicMasks(NamedTuple):
    kernels: Tensor
    """(B, P, 169)."""
    prototypes: Tensor
    """(B, 8, H / 8, W / 8)."""

    def logits(self, grid: Grid, points: Tensor) -> Tensor:
        """(B, N, H / 8, W / 8) for (B, N) points."""
        kernels = self.kernels.gather(1, points[..., None].expand(-1, -1, self.kernels.shape[2]))
        first, second, last, first_bias, second_bias, last_bias = kernels.split(_KERNEL_PARTS, 2)
        first, second = first.unflatten(2, (_CHANNELS, -1)), second.unflatten(2, (_CHANNELS, -1))
        # An offset is a point less a cell. The point's part goes into the bias, so that all objects share one input.
        by_offset = first[..., :2] / (_REACH_IN_CELLS * grid.strides[points][..., None, None])
        first_bias = first_bias + (by_offset * grid.points[points][:, :, None]).sum(dim=3)
        height, width = self.prototypes.shape[2:]
        cells = grid.points[: height * width].T.expand(points.shape[0], -1, -1)
        inputs = torch.cat([cells, self.prototypes.flatten(2)], dim=1)
        hidden = torch.cat([-by_offset, first[..., 2:]], dim=3).flatten(1, 2) @ inputs
        hidden = (hidden.unflatten(1, (points.shape[1], _CHANNELS)) + first_bias[..., None]).relu()
        hidden = (second @ hidden + second_bias[..., None]).relu()
        return torch.unflatten((last[:, :, None] @ hidden)[:, :, 0] + last_bias, 2, (height, width))

    def loss(self, grid: Grid, assignment: Assignment, targets: Targets) -> Loss:
        masks: MaskTargets = targets.of_heads[MASKS]
        rows = masks.to_device(masks.rows(targets.classes.shape)).gather(1, assignment.objects)
        wanted = (assignment.positive & (rows < len(masks))).float()
        most = min(_MOST_MASKS, MOST_POINTS * max(1, *targets.counts), wanted.shape[1])
        points = (wanted + torch.rand_like(wanted) / 2).topk(most, sorted=False).indices
        logits = F.interpolate(self.logits(grid, points), scale_factor=2, mode="bilinear")
        truth = masks.on_grid(_LOSS_STRIDE)[rows.gather(1, points)] / 255
        weights = wanted.gather(1, points)
        return Loss(2 * (weights * dice_loss(logits.sigmoid(), truth)).sum(), weights.sum())


class DynamicMaskHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel_towers = nn.ModuleList(_conv.tower(width, width) for _ in PYRAMID_STRIDES)
        self.kernel_layers = nn.ModuleList(predictor(width, sum(_KERNEL_PARTS)) for _ in PYRAMID_STRIDES)
        self.prototypes = nn.Sequential(
            nn.Conv2d(len(PYRAMID_STRIDES) * width, width, 1),
            *(_conv(width, width, 3) for _ in range(4)),
            nn.Conv2d(width, _CHANNELS, 1),
        )

    def forward(self, maps: Sequence[Tensor]) -> DynamicMasks:
        enlarged = [F.interpolate(level, maps[0].shape[2:], mode="bilinear") for level in maps[1:]]
        prototypes = self.prototypes(torch.cat([maps[0], *enlarged], dim=1))
        return DynamicMasks(predict_levels(self.kernel_layers, by_level(self.kernel_towers, maps)), prototypes.float())
