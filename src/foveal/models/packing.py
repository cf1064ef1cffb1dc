"""Layers for prediction on a CPU: weights laid out for oneDNN once, not at every call, and SiLU fused in."""

from functools import cache

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from foveal.models.blocks import ConvNorm
from foveal.models.owlvit.encoders import Block

_ACTIVATIONS: dict[type, str] = {nn.SiLU: "swish", nn.Identity: "none"}
_TRANSFORMER_PARTS = Block, Mlp
"""They call their linear layers, where other modules may read the weights."""
_USUAL_TOKENS = 512


class _PackedConv(nn.Module):
    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self.conv, self.activation = conv, activation
        self._weight: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        conv, operators = self.conv, torch.ops.mkldnn
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        if self._weight is None:  # The best layout depends on the input's size. Other sizes still work.
            self._weight = operators._reorder_convolution_weight(conv.weight, *geometry, x.shape)
        y: Tensor = operators._convolution_pointwise(x, self._weight, conv.bias, *geometry, self.activation, [], "")
        return y


class _PackedLinear(nn.Module):
    """PyTorch's own goes to MKL, which is half as fast on AMD's processors."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _USUAL_TOKENS), linear.bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self.bias, "none", [], "")
        return y


def pack_layers(network: nn.Module) -> None:
    """In place, in a folded fp32 network on the CPU, which can then be neither copied nor traced."""
    if not _is_supported():
        return
    for parent in list(network.modules()):
        for name, block in parent.named_children():
            is_folded = isinstance(block, ConvNorm) and isinstance(block.norm, nn.Identity)
            if is_folded and isinstance(block.conv, nn.Conv2d) and type(block.activation) in _ACTIVATIONS:
                setattr(parent, name, _PackedConv(block.conv, _ACTIVATIONS[type(block.activation)]))
            elif isinstance(block, nn.Linear) and isinstance(parent, _TRANSFORMER_PARTS):
                setattr(parent, name, _PackedLinear(block))


@cache
@torch.no_grad()
def _is_supported() -> bool:
    """The operators are those of PyTorch's compiler, and are neither in every build nor promised to stay."""
    with torch.random.fork_rng(devices=[]):
        conv, x = nn.Conv2d(8, 8, 3), torch.rand(1, 8, 8, 8).contiguous(memory_format=torch.channels_last)
        linear = nn.Linear(8, 8)
    try:
        pairs = (_PackedConv(conv, "swish")(x), F.silu(conv(x))), (_PackedLinear(linear)(x), linear(x))
        return all(torch.allclose(packed, plain, atol=1e-5) for packed, plain in pairs)
    except (AttributeError, RuntimeError, TypeError):
        return False
