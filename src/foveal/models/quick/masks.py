"""Masks from the features inside each box, after He et al., "Mask R-CNN" (2017).

Its cost follows the number of objects, not the image's size, and seeing each object at one scale it needs few steps.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

from foveal.models.detector import Loss
from foveal.models.devices import laid_out
from foveal.models.heads.masks import MaskTargets, dice_loss

_CELLS = 14
"""Features are read on a square of this side, and masks have twice as many cells."""
_WIDTH = 32
_MOST_PER_IMAGE = 32
_JITTER = 0.12
"""How far each edge of a true box moves in training, as a share of its side: predicted boxes are never exact."""


class TrainedMasks(NamedTuple):
    logits: Tensor
    """(N, S, S)."""
    truth: Tensor

    def loss(self) -> Loss:
        logits = self.logits.float()
        wrong = F.binary_cross_entropy_with_logits(logits, self.truth, reduction="none").mean(dim=(1, 2))
        return Loss((wrong + dice_loss(logits.sigmoid(), self.truth)).sum(), logits.new_full((), len(logits)))


def _block(dilation: int) -> nn.Module:
    """With a group norm, because a batch may have one object or none."""
    conv = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(4, _WIDTH), nn.SiLU())


class BoxMasks(nn.Module):
    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.reduce = nn.Conv2d(inputs, _WIDTH, 1)
        self.place = nn.Parameter(torch.zeros(1, _WIDTH, _CELLS, _CELLS))
        self.tower = nn.Sequential(*map(_block, (1, 2, 1)))
        self.cells = nn.Conv2d(_WIDTH, 4, 3, padding=1)

    def forward(self, features: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
        """(N, S, S) logits that tile (N, 4) boxes, each in one of the (N,) images of a (B, C, H, W) map."""
        regions = torch.cat([images[:, None].float(), boxes], dim=1)
        crops = roi_align(self.reduce(features).float(), regions, _CELLS, 1 / self.stride, 1, aligned=True)
        quarters: Tensor = self.cells(self.tower(laid_out(crops + self.place)))
        # A pixel shuffle, spelt out because torch's has no gradient for a batch of none.
        return torch.unflatten(quarters, 1, (2, 2)).permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)

    def of_images(self, features: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, S, S) logits for each image's (B, N, 4) boxes."""
        images = torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand(boxes.shape[:2])
        return torch.unflatten(self(features, images.flatten(), boxes.flatten(0, 1)), 0, boxes.shape[:2])

    def trained_on(self, features: Tensor, masks: MaskTargets) -> TrainedMasks:
        masks = masks.at_most(_MOST_PER_IMAGE)
        coverage, rectangles = masks.stretched(4 * _CELLS)
        moves = _JITTER * (2 * torch.rand_like(rectangles) - 1)
        boxes = rectangles + moves * (rectangles[:, 2:] - rectangles[:, :2]).repeat(1, 2)
        in_coverage = torch.cat([moves[:, :2], 1 + moves[:, 2:]], dim=1) * coverage.shape[1]
        # The blank frame is what a box reads past its mask's rectangle.
        framed = F.pad(coverage[:, None] / 255, (1, 1, 1, 1))
        regions = torch.cat([torch.arange(len(boxes), device=boxes.device)[:, None], in_coverage + 1], dim=1)
        truth = roi_align(framed, regions, 2 * _CELLS, 1.0, 2, aligned=True)[:, 0]
        return TrainedMasks(self(features, masks.to_device(masks.images), boxes), truth)
