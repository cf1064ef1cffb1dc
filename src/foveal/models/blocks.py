"""Layers that several families share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

RARE_CLASS_BIAS = -math.log(99)
"""A logit that starts every score at 0.01, so that the background does not swamp the first steps."""


@dataclass(frozen=True)
class Style:
    """A family's choice of norm constants and activation."""

    eps: float = 1e-5
    momentum: float = 0.1
    activation: Callable[[], nn.Module] = nn.SiLU


DEFAULT_STYLE = Style()


class ConvNorm(nn.Sequential):
    """A convolution without bias that keeps the size (at stride 1), batch norm, and an activation."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, style: Style = DEFAULT_STYLE
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs, style.eps, style.momentum)
        self.activation = style.activation()


class Adapter(nn.Module):
    """Brings a backbone's maps to the widths and strides that a neck expects, one map to each level."""

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        to_channels: Sequence[int],
        to_strides: Sequence[int],
        style: Style = DEFAULT_STYLE,
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            ConvNorm(inputs, outputs, style=style) for inputs, outputs in zip(channels, to_channels, strict=True)
        )
        self.zooms = [stride / to_stride for stride, to_stride in zip(strides, to_strides, strict=True)]

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [
            rescale(project(feature), zoom)
            for project, feature, zoom in zip(self.projections, features, self.zooms, strict=True)
        ]


def rescale(feature: Tensor, zoom: float) -> Tensor:
    """A (B, C, H, W) map enlarged or shrunk by a whole factor."""
    if zoom > 1:
        return F.interpolate(feature, scale_factor=zoom, mode="bilinear")
    return F.avg_pool2d(feature, round(1 / zoom)) if zoom < 1 else feature
