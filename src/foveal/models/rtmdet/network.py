"""RTMDet's network: a CSPNeXt backbone and neck, and a head whose levels share their convolutions."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preparation
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.blocks import RARE_CLASS_BIAS
from foveal.models.dense.assignment import assign
from foveal.models.dense.csp import Block, Convs, Csp, PathAggregation, Spp, StagedBackbone
from foveal.models.dense.detector import MAX_LOG_CELLS, DenseDetector, predictor, start_small
from foveal.models.dense.grid import Grid, boxes_from_distances, by_level, grid_of, predict_levels
from foveal.models.dense.soft_labels import soft_label_assigner, soft_label_losses
from foveal.models.detector import Loss, Targets
from foveal.models.devices import to_device
from foveal.models.family import Family, Rules
from foveal.models.rtmdet.masks import DynamicMasks

_conv, _separable = Convs(), Convs(separable=True)
_PREPARATION = Preparation(channels="bgr", mean=IMAGENET_MEAN[::-1], std=IMAGENET_STD[::-1])


class Size(NamedTuple):
    width: int
    """The stem's channels, which every stage doubles."""
    depth: int
    middle_depth: int
    """Of the backbone's second and third stages."""
    log_distances: bool


SIZES = {
    "tiny": Size(24, 1, 1, log_distances=False),
    "s": Size(32, 1, 2, log_distances=False),
    "m": Size(48, 2, 4, log_distances=True),
    "l": Size(64, 3, 6, log_distances=True),
    "x": Size(80, 4, 8, log_distances=True),
}


class RtmdetOutputs(NamedTuple):
    logits: Tensor
    """(B, P, K)."""
    boxes: Tensor
    """(B, P, 4)."""
    grid: Grid
    """The cells' top left corners."""
    size: tuple[int, int]
    """The input's height and width."""
    masks: DynamicMasks | None = None
    regions: Tensor | None = None


def _csp(inputs: int, outputs: int, depth: int, residual: bool = False, gated: bool = False) -> Csp:
    def block(width: int) -> Block:
        return Block(_conv(width, width, 3), _separable(width, width, 5), residual)

    return Csp(inputs, outputs, depth, block, _conv, gated)


def _backbone(size: Size) -> StagedBackbone:
    width, half, last = size.width, size.width // 2, 16 * size.width
    stem = nn.Sequential(_conv(3, half, 3, 2), _conv(half, half, 3), _conv(half, width, 3))
    stages = [
        [_conv(wide // 2, wide, 3, 2), _csp(wide, wide, depth, residual=True, gated=True)]
        for wide, depth in ((2 * width, size.depth), (4 * width, size.middle_depth), (8 * width, size.middle_depth))
    ]
    stages.append([_conv(last // 2, last, 3, 2), Spp(last, _conv), _csp(last, last, size.depth, gated=True)])
    return StagedBackbone(stem, stages)


class SharedConv(nn.Module):
    """One 3 x 3 convolution for all levels, after which each has its own norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in PYRAMID_STRIDES)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [F.silu(level) for level in by_level(self.norms, map(self.conv, maps))]


class Rtmdet(DenseDetector):
    max_iou = 0.65
    takes_drop_loss = True

    def __init__(self, class_count: int, size: Size, backbone: Backbone | None = None) -> None:
        widths = [4 * size.width, 8 * size.width, 16 * size.width]
        super().__init__(class_count, _PREPARATION, backbone or _backbone(size), widths, _conv.style)
        self.loss_weights = {"class": 1.0, "box": 1.0}
        self.log_distances = size.log_distances
        self.neck = PathAggregation(widths, partial(_csp, depth=size.depth), _conv, narrowing=True)
        width = widths[0]
        self.region_channels = [width] * len(widths)
        self.stems = nn.ModuleList(_conv(inputs, width, 3) for inputs in widths)
        self.class_tower = nn.Sequential(SharedConv(width), SharedConv(width))
        self.box_tower = nn.Sequential(SharedConv(width), SharedConv(width))
        self.class_layers = nn.ModuleList(predictor(width, class_count, RARE_CLASS_BIAS) for _ in widths)
        # Edges start a cell away. From the published 0, a box can turn inside out, where it gets no gradient.
        self.box_layers = nn.ModuleList(predictor(width, 4, 0.0 if size.log_distances else 1.0) for _ in widths)
        start_small(self.class_tower, self.box_tower, self.class_layers, self.box_layers)

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> RtmdetOutputs:
        return self.head(by_level(self.stems, self.neck(self.adapter(features))), size)

    def head(self, maps: list[Tensor], size: tuple[int, int]) -> RtmdetOutputs:
        grid = grid_of(maps, PYRAMID_STRIDES, offset=0)
        cells = predict_levels(self.box_layers, self.box_tower(maps))
        if self.log_distances:
            cells = cells.clamp(max=MAX_LOG_CELLS).exp()
        boxes = boxes_from_distances(grid.points, cells * grid.strides[:, None])
        logits = predict_levels(self.class_layers, self.class_tower(maps))
        return RtmdetOutputs(logits, boxes, grid, size, regions=self.region_features(maps))

    def losses(self, outputs: RtmdetOutputs, targets: Targets) -> dict[str, Loss]:
        assignment = assign(soft_label_assigner, outputs.logits, outputs.boxes, outputs.grid, targets)
        losses = soft_label_losses(outputs.logits, outputs.boxes, outputs.grid, assignment, targets)
        return losses | self.region_losses(outputs, targets)

    def candidates(self, outputs: RtmdetOutputs) -> tuple[Tensor, Tensor]:
        height, width = outputs.size
        limits = to_device(torch.tensor([width, height, width, height], dtype=torch.float32), outputs.boxes.device)
        return torch.minimum(outputs.boxes.relu(), limits), outputs.logits.sigmoid()


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> Rtmdet:
    return Rtmdet(class_count, SIZES[RTMDET.size_of(architecture)], backbone)


RTMDET = Family("rtmdet", tuple(SIZES), Rules("rtmdet"), _build, tasks=("detect", "pose", "obb"))
