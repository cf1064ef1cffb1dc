"""YOLOX's network: a CSPDarknet backbone, a path aggregation neck, and a decoupled head for each level."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.preprocessing import Preparation
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.blocks import RARE_CLASS_BIAS, ConvNorm
from foveal.models.dense.csp import YOLO_STYLE, Block, Convs, Csp, PathAggregation, Spp, StagedBackbone
from foveal.models.dense.detector import DenseDetector, predictor
from foveal.models.dense.grid import by_level, grid_of, predict_levels
from foveal.models.detector import Loss, Targets
from foveal.models.family import Family, Rules
from foveal.models.yolox.loss import YoloxOutputs, yolox_losses


class Size(NamedTuple):
    width: int
    """The stem's channels, which every stage doubles."""
    depth: int
    input_side: int = 640
    separable: bool = False


SIZES = {
    "nano": Size(16, 1, input_side=416, separable=True),
    "tiny": Size(24, 1, input_side=416),
    "s": Size(32, 1),
    "m": Size(48, 2),
    "l": Size(64, 3),
    "x": Size(80, 4),
}


class Focus(nn.Module):
    """Halves the size by moving each 2 x 2 patch of pixels into the channels, column by column."""

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], dim=1)


def _csp(inputs: int, outputs: int, depth: int, conv: Convs, residual: bool = False) -> Csp:
    return Csp(inputs, outputs, depth, lambda width: Block(conv(width, width), conv(width, width, 3), residual), conv)


def _backbone(width: int, depth: int, conv: Convs) -> StagedBackbone:
    stem = nn.Sequential(Focus(), ConvNorm(12, width, 3, style=conv.style))
    stages = [
        [conv(wide // 2, wide, 3, 2), _csp(wide, wide, blocks, conv, residual=True)]
        for wide, blocks in ((2 * width, depth), (4 * width, 3 * depth), (8 * width, 3 * depth))
    ]
    last = 16 * width
    stages.append([conv(last // 2, last, 3, 2), Spp(last, conv), _csp(last, last, depth, conv)])
    return StagedBackbone(stem, stages)


class Yolox(DenseDetector):
    max_iou = 0.65

    def __init__(self, class_count: int, size: Size, backbone: Backbone | None = None) -> None:
        conv, widths = Convs(YOLO_STYLE, size.separable), [4 * size.width, 8 * size.width, 16 * size.width]
        preparation = Preparation(size=(size.input_side, size.input_side), channels="bgr", std=(1.0, 1.0, 1.0))
        front = backbone or _backbone(size.width, size.depth, conv)
        super().__init__(class_count, preparation, front, widths, conv.style)
        self.loss_weights = {"class": 1.0, "box": 1.0, "objectness": 1.0, "l1": 0.0}
        self.neck = PathAggregation(widths, partial(_csp, depth=size.depth, conv=conv), conv, narrowing=True)
        width = widths[0]
        self.stems = nn.ModuleList(conv(inputs, width) for inputs in widths)
        self.class_towers = nn.ModuleList(conv.tower(width, width) for _ in widths)
        self.box_towers = nn.ModuleList(conv.tower(width, width) for _ in widths)
        self.class_layers = nn.ModuleList(predictor(width, class_count, RARE_CLASS_BIAS) for _ in widths)
        self.box_layers = nn.ModuleList(predictor(width, 4) for _ in widths)
        self.objectness_layers = nn.ModuleList(predictor(width, 1, RARE_CLASS_BIAS) for _ in widths)

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> YoloxOutputs:
        maps = by_level(self.stems, self.neck(self.adapter(features)))
        for_boxes = by_level(self.box_towers, maps)
        return YoloxOutputs(
            logits=predict_levels(self.class_layers, by_level(self.class_towers, maps)),
            objectness=predict_levels(self.objectness_layers, for_boxes)[..., 0],
            codes=predict_levels(self.box_layers, for_boxes),
            grid=grid_of(maps, PYRAMID_STRIDES),
        )

    def losses(self, outputs: YoloxOutputs, targets: Targets) -> dict[str, Loss]:
        return yolox_losses(outputs, targets)

    def candidates(self, outputs: YoloxOutputs) -> tuple[Tensor, Tensor]:
        """A point stands for its best class alone: the others score -1, which no threshold lets through."""
        scores = outputs.scores()
        best, classes = scores.max(dim=2, keepdim=True)
        return outputs.boxes(), torch.full_like(scores, -1).scatter(2, classes, best)


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> Yolox:
    return Yolox(class_count, SIZES[YOLOX.size_of(architecture)], backbone)


YOLOX = Family("yolox", tuple(SIZES), Rules("yolox"), _build)
