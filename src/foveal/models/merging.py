"""Blocks that train in one form and run faster in another."""

import copy
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from foveal.models.dense.grid import by_level
from foveal.models.dfine.encoder import RepBlock
from foveal.models.rtmdet.network import SharedConv


class _ByLevel(nn.ModuleList):
    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return by_level(self, maps)


def merge_blocks(network: nn.Module) -> None:
    """In place, in a network that is in evaluation mode and takes no gradients."""
    for name, block in network.named_children():
        if isinstance(block, RepBlock):
            setattr(network, name, _one_branch(block))
        elif isinstance(block, SharedConv):
            setattr(network, name, _unshared(block))
        elif type(block).__module__.startswith("timm.") and hasattr(block, "reparameterize"):
            getattr(block, "reparameterize")()  # noqa: B009 (nn.Module's attributes are typed as tensors)
            merge_blocks(block.eval().requires_grad_(False))
        else:
            merge_blocks(block)


def _one_branch(block: RepBlock) -> nn.Module:
    square, point = (fuse_conv_bn_eval(branch.conv, branch.norm) for branch in (block.square, block.point))
    assert square.bias is not None
    assert point.bias is not None
    square.weight.add_(F.pad(point.weight, (1, 1, 1, 1)))
    square.bias.add_(point.bias)
    return nn.Sequential(square, nn.SiLU()).eval()


def _unshared(block: SharedConv) -> nn.Module:
    """Each level gets a copy of the convolution, into which its own norm can then be folded."""
    return _ByLevel(nn.Sequential(copy.deepcopy(block.conv), norm, nn.SiLU()) for norm in block.norms).eval()
