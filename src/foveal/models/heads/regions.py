"""Heads that read the features in a region around each box, as in He et al., "Mask R-CNN" (2017).

They learn from true boxes with random errors, so they need nothing of a detector but its feature maps and its boxes.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.instances import Instances
from foveal.models.blocks import ConvNorm
from foveal.models.devices import to_device
from foveal.models.heads.head import Head

_JITTER = 0.06
"""The standard deviation of an edge's error in training, as a share of the box's side."""


class RegionTargets(NamedTuple):
    """R objects of each of B images, drawn with replacement from those that have the geometry."""

    boxes: Tensor
    """(B, R, 4), with errors."""
    values: Tensor
    """(B, R, ...) their entries of the geometry's column."""
    weights: Tensor
    """(B, R) 0 in an image that has no such object, and otherwise 1."""


class RegionHead(nn.Module, Head):
    """A detector puts what `merge` makes of its maps in its outputs, as `regions`."""

    loss_name: str
    per_image: int
    """The regions that it trains on."""
    placeholder: np.ndarray[Any, Any]
    """An entry that stands in where an image has none, and gives a finite loss."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(ConvNorm(inputs, width) for inputs in channels)

    @property
    def layers(self) -> nn.Module:
        return self

    def merge(self, maps: Sequence[Tensor]) -> Tensor:
        """One (B, C, H, W) map, as fine as the first."""
        finest, *coarser = (project(level) for project, level in zip(self.projections, maps, strict=True))
        merged: Tensor = sum((F.interpolate(level, finest.shape[2:], mode="bilinear") for level in coarser), finest)
        return merged

    def targets(self, images: Sequence[Instances], size: tuple[int, int], device: torch.device) -> RegionTargets:
        shape = len(images), self.per_image
        boxes, weights = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1)), np.zeros(shape, np.float32)
        values = np.broadcast_to(self.placeholder, (*shape, *self.placeholder.shape)).astype(np.float32)
        for image, objects in enumerate(images):
            column = objects.column(self.geometry)
            if len(rows := np.flatnonzero(self.geometry.present(column))):
                drawn = np.resize(rows[torch.randperm(len(rows)).numpy()], self.per_image)
                boxes[image], values[image], weights[image] = objects.boxes[drawn], column[drawn], 1
        errors = _JITTER * torch.randn(boxes.shape).clamp(-2.5, 2.5).numpy()
        boxes += errors * np.tile(boxes[..., 2:] - boxes[..., :2], 2)
        return RegionTargets(*(to_device(array, device) for array in (boxes, values, weights)))

    @abstractmethod
    def loss(self, features: Tensor, size: tuple[int, int], targets: RegionTargets) -> tuple[Tensor, Tensor]:
        """The total and the count."""


def cell_centres(cells: int, like: Tensor) -> Tensor:
    """(S, S, 2) x and y, in shares of a region's side from its centre."""
    axis = (torch.arange(cells, device=like.device, dtype=torch.float32) + 0.5) / cells - 0.5
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=2)


def sample(features: Tensor, size: tuple[int, int], points: Tensor) -> Tensor:
    """(B x N, C, S, S) of a (B, C, H, W) map, at (B, N, S, S, 2) points in the pixels of an input of that size."""
    grid = torch.stack([points[..., 0] / size[1], points[..., 1] / size[0]], dim=-1) * 2 - 1
    crops = F.grid_sample(features.float(), grid.flatten(2, 3), align_corners=False)
    return crops.permute(0, 2, 3, 1).reshape(-1, *points.shape[2:4], features.shape[1]).permute(0, 3, 1, 2)


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """With a group norm, because the regions of a batch are few and alike."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.GroupNorm(4, outputs), nn.SiLU())
