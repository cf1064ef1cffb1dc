"""YOLOv8's network: a backbone and neck of C2f stages, and a head without objectness for each level."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.preprocessing import Preparation
from foveal.core.settings import Count, Settings
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.dense.csp import YOLO_STYLE, Block, Convs, PathAggregation, Spp, StagedBackbone
from foveal.models.dense.detector import DenseDetector, predictor
from foveal.models.dense.grid import by_level, grid_of, predict_levels
from foveal.models.detector import Loss, Targets
from foveal.models.family import Family, Rules, read_options
from foveal.models.yolov8.loss import BINS, Yolov8Outputs, yolov8_losses

_conv = Convs(YOLO_STYLE)
_BIN_BIASES = [-0.4 * cells for cells in range(BINS)]
"""Edges start two cells away. The published flat start, 7.5 cells, overlaps small objects too little to learn them."""


class Size(NamedTuple):
    width: int
    """The stem's channels, which every stage but the last doubles."""
    depth: int
    last_width: int


SIZES = {
    "n": Size(16, 1, 256),
    "s": Size(32, 1, 512),
    "m": Size(48, 2, 576),
    "l": Size(64, 3, 512),
    "x": Size(80, 3, 640),
}


class C2f(nn.Module):
    """A cross-stage partial stage that merges the output of every block, not only the last."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.split = _conv(inputs, outputs)
        self.blocks = nn.ModuleList(Block(_conv(half, half, 3), _conv(half, half, 3), residual) for _ in range(depth))
        self.merge = _conv((depth + 2) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.split(x)]
        x = parts[0].chunk(2, dim=1)[1]
        for block in self.blocks:
            x = block(x)
            parts.append(x)
        merged: Tensor = self.merge(torch.cat(parts, dim=1))
        return merged


def _backbone(size: Size) -> StagedBackbone:
    widths = [size.width, 2 * size.width, 4 * size.width, 8 * size.width, size.last_width]
    stages = [
        [_conv(widths[stage], width, 3, 2), C2f(width, width, repeats * size.depth, residual=True)]
        for stage, (width, repeats) in enumerate(zip(widths[1:], (1, 2, 2, 1), strict=True))
    ]
    stages[-1].append(Spp(size.last_width, _conv))
    return StagedBackbone(_conv(3, size.width, 3, 2), stages)


def _class_bias(class_count: int, stride: int) -> float:
    """Expects five objects at each level of a 640 px image."""
    return math.log(5 / class_count / (640 / stride) ** 2)


class Yolov8(DenseDetector):
    max_iou = 0.7

    def __init__(
        self, class_count: int, size: Size, backbone: Backbone | None = None, class_width: int | None = None
    ) -> None:
        widths = [4 * size.width, 8 * size.width, size.last_width]
        super().__init__(class_count, Preparation(), backbone or _backbone(size), widths, _conv.style)
        self.loss_weights = {"class": 1.0, "box": 1.0, "dfl": 1.0}
        self.neck = PathAggregation(widths, partial(C2f, depth=size.depth), _conv, narrowing=False)
        class_width = class_width or max(widths[0], min(class_count, 100))
        box_width = max(size.width, 4 * BINS)
        self._class_width, self.region_channels = class_width, widths
        self.class_towers = nn.ModuleList(_conv.tower(inputs, class_width) for inputs in widths)
        self.box_towers = nn.ModuleList(_conv.tower(inputs, box_width) for inputs in widths)
        self.class_layers = nn.ModuleList(
            predictor(class_width, class_count, _class_bias(class_count, stride)) for stride in PYRAMID_STRIDES
        )
        self.box_layers = nn.ModuleList(predictor(box_width, 4 * BINS, _BIN_BIASES * 4) for _ in widths)

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> Yolov8Outputs:
        maps = self.neck(self.adapter(features))
        return Yolov8Outputs(
            logits=predict_levels(self.class_layers, by_level(self.class_towers, maps)),
            bins=predict_levels(self.box_layers, by_level(self.box_towers, maps)),
            grid=grid_of(maps, PYRAMID_STRIDES),
            size=size,
            regions=self.region_features(maps),
        )

    def losses(self, outputs: Yolov8Outputs, targets: Targets) -> dict[str, Loss]:
        return yolov8_losses(outputs, targets) | self.region_losses(outputs, targets)

    def candidates(self, outputs: Yolov8Outputs) -> tuple[Tensor, Tensor]:
        return outputs.boxes(), outputs.logits.sigmoid()

    def fixed_options(self) -> dict[str, int]:
        return {"class_width": self._class_width}


class Options(Settings, frozen=True):
    class_width: Count | None = None
    """The class towers' channels, which otherwise grow with the number of classes, up to 100."""


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> Yolov8:
    options = read_options(architecture, Options)
    return Yolov8(class_count, SIZES[YOLOV8.size_of(architecture)], backbone, options.class_width)


YOLOV8 = Family("yolov8", tuple(SIZES), Rules("yolov8"), _build, Options, tasks=("detect", "pose", "obb"))
