"""HGNetv2, D-FINE's own backbone, from timm's layers."""

import timm
import torch
import torch.nn.functional as F
from timm.models.hgnet import ConvBNAct
from torch import Tensor, nn

from foveal.models.dense.inside import waiting_is_free

_RIGHT_AND_BELOW = (0, 1, 0, 1)


class ScaledUnit(nn.Module):
    """timm's convolution, norm and ReLU with a learnt scale and shift after them, under the same names."""

    def __init__(self, unit: ConvBNAct) -> None:
        super().__init__()
        self.conv, self.bn, self.lab = unit.conv, unit.bn, unit.lab

    def forward(self, x: Tensor) -> Tensor:
        x, scale = self.conv(x), self.lab.scale
        if self.training and waiting_is_free(x) and not torch.compiler.is_compiling() and scale > 0:
            # A positive scale passes through the ReLU into the norm, which halves the passes over the map.
            scaled = {"weight": scale * self.bn.weight, "bias": scale * self.bn.bias}
            x = torch.func.functional_call(self.bn, scaled, x, tie_weights=False).relu_() + self.lab.bias
        else:
            x = self.lab(self.bn(x).relu())
        return x


class HGNet(nn.Module):
    """Gives the maps at the coarsest `levels` strides, fine to coarse."""

    def __init__(self, name: str, levels: int) -> None:
        super().__init__()
        network = timm.create_model(name, num_classes=0, head_hidden_size=None)
        for parent in list(network.modules()):
            for child, unit in parent.named_children():
                if isinstance(unit, ConvBNAct) and not isinstance(unit.lab, nn.Identity):
                    setattr(parent, child, ScaledUnit(unit))
        self.stem, self.stages = network.stem, network.stages
        self.channels = tuple(stage["num_chs"] for stage in network.feature_info[-levels:])
        self.strides = tuple(stage["reduction"] for stage in network.feature_info[-levels:])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self._run_stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(self.channels) :]

    def _run_stem(self, images: Tensor) -> Tensor:
        # timm's stem keeps the padding out of the pool, but D-FINE's weights were trained with those zeros in it.
        stem = self.stem
        padded = F.pad(stem.stem1(images), _RIGHT_AND_BELOW)
        convolved = stem.stem2b(F.pad(stem.stem2a(padded), _RIGHT_AND_BELOW))
        merged: Tensor = stem.stem4(stem.stem3(torch.cat([F.max_pool2d(padded, 2, stride=1), convolved], dim=1)))
        return merged
