"""What YOLOX, YOLOv8 and RTMDet have in common: three levels in, a box and class scores at every cell out."""

from collections.abc import Iterator, Sequence

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from foveal.core.preprocessing import Preparation
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.blocks import Adapter, Style
from foveal.models.detector import Detector

MAX_LOG_CELLS = 8.0
"""Caps a length that is predicted as a logarithm, at some 3,000 cells, so that neither it nor an area overflows."""


class DenseDetector(Detector):
    """`adapter` gives the backbone's maps the `widths` and strides of the family's own, which pass unchanged."""

    class_layers: nn.ModuleList

    def __init__(
        self, class_count: int, preparation: Preparation, backbone: nn.Module, widths: Sequence[int], style: Style
    ) -> None:
        adapter: nn.Module = nn.Identity()
        if isinstance(backbone, Backbone):
            preparation = replace(backbone.preparation(), size=preparation.size)
            adapter = Adapter(backbone.channels, backbone.strides, widths, PYRAMID_STRIDES, style)
        super().__init__(class_count, preparation)
        self.backbone, self.adapter = backbone, adapter

    def class_tensors(self) -> Iterator[Tensor]:
        return self.class_layers.parameters()


def predictor(inputs: int, outputs: int, bias: float | Sequence[float] | None = None) -> nn.Conv2d:
    """The 1 x 1 convolution that ends a head. A `bias` is where all its outputs start, or each of them."""
    layer = nn.Conv2d(inputs, outputs, 1)
    if bias is not None:
        assert layer.bias is not None
        layer.bias.detach().copy_(torch.tensor(bias))
    return layer


def start_small(*parts: nn.Module) -> None:
    for layer in (layer for part in parts for layer in part.modules()):
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
