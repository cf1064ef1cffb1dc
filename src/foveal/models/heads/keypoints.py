"""Keypoints from a heat map and offsets for each point, in each box, after Papandreou et al. (2017).

Its precision is a share of the box's size, as OKS asks, and a point far from the box's centre costs no more to find.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.classes import ClassMap
from foveal.geometry import KEYPOINTS
from foveal.models.heads.head import Head
from foveal.models.heads.regions import RegionHead, RegionTargets, block, cell_centres, sample

_CELLS, _WIDTH = 12, 48
_MARGIN, _LEAST_ASPECT = 1.3, 0.5
"""A region is its box grown by the margin, and widened where it is thinner than that."""
_SPREAD, _VOTING_SPREAD = 0.6, 1.5
"""In cells: of a heat map's target, and of the cells whose offsets learn and vote for a point."""


class KeypointHead(RegionHead):
    geometry, loss_name, per_image, costly = KEYPOINTS, "keypoints", 6, True

    def __init__(self, channels: Sequence[int], count: int) -> None:
        super().__init__(channels, _WIDTH)
        self.placeholder = np.zeros((count, 3))
        self.place = nn.Parameter(torch.zeros(1, _WIDTH, _CELLS, _CELLS))
        self.near = block(_WIDTH, _WIDTH)
        # Only the whole object tells its left from its right, or one end from the other.
        self.far = nn.Sequential(block(_WIDTH, _WIDTH, 2), block(_WIDTH, _WIDTH))
        self.whole = nn.Sequential(nn.Linear(_WIDTH * (_CELLS // 4) ** 2, 2 * _WIDTH), nn.SiLU())
        self.context, self.shown = nn.Linear(2 * _WIDTH, _WIDTH), nn.Linear(2 * _WIDTH, count)
        self.tower, self.cells = block(_WIDTH, _WIDTH), nn.Conv2d(_WIDTH, 3 * count, 1)
        nn.init.normal_(self.cells.weight, std=0.01)

    def continue_from(self, trained: Head, trained_classes: ClassMap, classes: ClassMap) -> None:
        """Each point keeps the rows of its namesake. Those of a new point stay as they are."""
        assert classes.skeleton and trained_classes.skeleton
        rows, old = (
            torch.tensor(classes.skeleton.counterparts_in(trained_classes.skeleton)),
            trained.layers.state_dict(),
        )
        for name, tensor in self.state_dict().items():
            if name.startswith(("shown.", "cells.")):
                before = old[name].unflatten(0, (-1, len(trained_classes.skeleton)))
                tensor.unflatten(0, (-1, len(rows)))[:, rows >= 0] = before[:, rows[rows >= 0]]
            else:
                tensor.copy_(old[name])

    def forward(self, features: Tensor, size: tuple[int, int], centres: Tensor, sides: Tensor) -> tuple[Tensor, ...]:
        """Of M = B x N regions: (M, K, P) log heat in P cells, their (M, K, P, 2) votes, (M, K) logits of showing."""
        cells = cell_centres(_CELLS, features)
        crops = sample(features, size, centres[:, :, None, None] + sides[:, :, None, None] * cells)
        near = self.near(crops + self.place)
        far = self.far(near)
        whole = self.whole(F.avg_pool2d(far, 2).flatten(1))
        far = F.interpolate(far + self.context(whole)[..., None, None], scale_factor=2)
        heat, across, down = self.cells(self.tower(near + far)).flatten(2).chunk(3, dim=1)
        votes = torch.stack([across, down], dim=3) + _CELLS * cells.flatten(0, 1)
        return heat.log_softmax(dim=2), votes, self.shown(whole)

    def predict(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, K, 3). A point's confidence is the chance that it shows, times the heat around its peak."""
        centres, sides = _regions(boxes)
        log_heat, votes, shown = self(outputs.regions[images], outputs.size, centres, sides)
        cells = _CELLS * cell_centres(_CELLS, boxes).flatten(0, 1)
        weights = log_heat.exp() * _nearness(cells, cells[log_heat.argmax(dim=2)], _VOTING_SPREAD)
        mass = weights.sum(dim=2, keepdim=True)
        shares = (weights[..., None] * votes).sum(dim=2) / mass / _CELLS
        points = centres.flatten(0, 1)[:, None] + shares * sides.flatten(0, 1)[:, None]
        found = torch.cat([points, shown.sigmoid()[..., None] * mass.sqrt()], dim=2)
        return found.view(*boxes.shape[:2], *found.shape[1:])

    def loss(self, features: Tensor, size: tuple[int, int], targets: RegionTargets) -> tuple[Tensor, Tensor]:
        centres, sides = _regions(targets.boxes)
        log_heat, votes, shown = self(features, size, centres, sides)
        points = (_CELLS * (targets.values[..., :2] - centres[:, :, None]) / sides[:, :, None]).flatten(0, 1)
        labelled, weights = (targets.values[..., 2] > 0).flatten(0, 1).float(), targets.weights.flatten()
        # A point outside the region is left to the nearest cells, whose offsets reach it.
        cells, inside = _CELLS * cell_centres(_CELLS, points).flatten(0, 1), points.clamp(-_CELLS / 2, _CELLS / 2)
        heat, voters = (F.normalize(_nearness(cells, inside, spread), p=1, dim=2) for spread in (_SPREAD, 1.0))
        misplaced = (voters * (votes - points[:, :, None]).abs().sum(dim=3) - heat * log_heat).sum(dim=2)
        showing = F.binary_cross_entropy_with_logits(shown, labelled, reduction="none").mean(dim=1)
        each = (labelled * misplaced).sum(dim=1) / labelled.sum(dim=1).clamp(min=1) + showing
        return (weights * each).sum(), weights.sum()


def _regions(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 2) centres and sides."""
    sides = boxes[..., 2:] - boxes[..., :2]
    sides = torch.maximum(sides, _LEAST_ASPECT * sides.flip(-1)).clamp(min=1)
    return (boxes[..., :2] + boxes[..., 2:]) / 2, _MARGIN * sides


def _nearness(cells: Tensor, points: Tensor, spread: float) -> Tensor:
    """(M, K, P) a Gaussian of the distance from each of (M, K, 2) points to each of (P, 2) cells."""
    return ((points[:, :, None] - cells).square().sum(dim=3) / (-2 * spread**2)).clamp(min=-30).exp()
