"""A second opinion on each box, from the fine features around it, as in Cai and Vasconcelos, "Cascade R-CNN" (2018)."""

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from foveal.models.dense.assignment import rows_at
from foveal.models.detector import Loss, Targets
from foveal.models.devices import laid_out
from foveal.models.overlap import giou

_CELLS, _WIDTH = 10, 32
_MARGIN, _JITTER, _REACH = 0.25, 0.09, 0.2
"""Shares of a box's side: what is read around it, the error that training gives an edge, and a unit of output."""
_BOXES_PER_IMAGE = 12


def _block(stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(_WIDTH, _WIDTH, 3, stride, 1, bias=False), nn.GroupNorm(4, _WIDTH), nn.SiLU())


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)


class BoxRefiner(nn.Module):
    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.reduce = nn.Conv2d(inputs, _WIDTH, 1)
        hidden = nn.Linear(_WIDTH * (_CELLS // 2) ** 2, 2 * _WIDTH)
        self.tower = nn.Sequential(_block(1), _block(2), nn.Flatten(), hidden, nn.SiLU())
        self.moves = nn.Linear(2 * _WIDTH, 4)
        nn.init.zeros_(self.moves.weight)
        nn.init.zeros_(self.moves.bias)

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, 4) boxes, moved to the edges that a (B, C, H, W) map shows."""
        sides, images = _sides(boxes), torch.arange(boxes.shape[0], device=boxes.device)[:, None, None]
        around = boxes + _MARGIN * torch.cat([-sides[..., :2], sides[..., 2:]], dim=2)
        regions = torch.cat([images.expand(-1, boxes.shape[1], 1).float(), around], dim=2).flatten(0, 1)
        crops = roi_align(self.reduce(features).float(), regions, _CELLS, 1 / self.stride, 1, aligned=True)
        moves: Tensor = self.moves(self.tower(laid_out(crops)))
        return boxes + _REACH * sides * moves.view_as(boxes)

    def loss(self, features: Tensor, targets: Targets) -> Loss:
        """It learns to undo random errors: the detector's own on its training images are too small."""
        counts = targets.present.sum(dim=1, keepdim=True)
        drawn = (torch.rand(len(counts), _BOXES_PER_IMAGE, device=counts.device) * counts).long()
        truth = rows_at(targets.boxes, drawn)
        jittered = truth + _JITTER * _sides(truth) * torch.randn_like(truth).clamp(-2.5, 2.5)
        weights = (counts > 0).expand_as(drawn).float()
        return Loss((weights * (1 - giou(self(features, jittered), truth))).sum(), weights.sum())
