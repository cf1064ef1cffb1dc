"""Folds batch norms and parallel branches into convolutions, for a network that will only run forwards."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_conv_bn_weights
from torch.utils._pytree import tree_leaves

from foveal.models.dense.grid import by_level
from foveal.models.dfine.encoder import RepBlock
from foveal.models.rtmdet.network import SharedConv

M = TypeVar("M", bound=nn.Module)


@torch.no_grad()
def folded(network: M, example: Tensor) -> M:
    """A faster copy in evaluation mode. The pairs are found by running `example`, so any network will do.

    The copy is on the CPU, where it is checked: a GPU's TF32 rounds too coarsely to tell a wrong fold from a right one.
    """
    twin, example = _frozen_copy(network), example.cpu()
    # A convolution may also feed something other than its norm, which only the outputs would show.
    expected = _probe(twin, example)
    merge_blocks(twin)
    pairs = _find_pairs(twin, lambda: twin(example))
    norms: dict[nn.Module, nn.Module] = {}
    for conv, norm in pairs:
        assert norm.running_mean is not None
        assert norm.running_var is not None
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        norms[norm] = getattr(norm, "act", nn.Identity())  # timm's norms carry their activation
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            if child in norms:
                setattr(parent, name, norms[child])
    return twin if _agree(expected, _probe(twin, example)) else _frozen_copy(network)


def _frozen_copy(network: M) -> M:
    return copy.deepcopy(network).cpu().eval().requires_grad_(False)


def _find_pairs(network: nn.Module, run: Callable[[], Any]) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    made_by: dict[Tensor, tuple[nn.Conv2d, int]] = {}
    calls: Counter[nn.Module] = Counter()
    pairs = []

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            made_by[output] = module, output._version
        elif isinstance(module, nn.BatchNorm2d) and module.track_running_stats and inputs[0] in made_by:
            conv, version = made_by[inputs[0]]
            if inputs[0]._version == version:
                pairs.append((conv, module))

    watched = (module for module in network.modules() if isinstance(module, nn.Conv2d | nn.BatchNorm2d))
    handles = [module.register_forward_hook(watch) for module in watched]
    run()
    for handle in handles:
        handle.remove()
    return [(conv, norm) for conv, norm in pairs if calls[conv] == calls[norm] == 1]


def _probe(network: nn.Module, example: Tensor) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(network(example)) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


def _agree(expected: list[Tensor], got: list[Tensor]) -> bool:
    return bool(expected) and all(
        not first.numel() or (first - second).abs().max() <= 1e-3 * first.abs().max()
        for first, second in zip(expected, got, strict=True)
    )


class _ByLevel(nn.ModuleList):
    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return by_level(self, maps)


def merge_blocks(network: nn.Module) -> None:
    """Gives blocks that train in one form a faster one. In place, in a network that only evaluates."""
    for name, block in network.named_children():
        if isinstance(block, RepBlock):
            setattr(network, name, _one_branch(block))
        elif isinstance(block, SharedConv):
            setattr(network, name, _unshared(block))
        elif type(block).__name__.endswith("FrozenBatchNorm2d"):
            setattr(network, name, _plain_norm(block))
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


def _plain_norm(block: nn.Module) -> nn.Module:
    """Each kind of DETR has its own class of frozen batch norm. PyTorch's can be folded."""
    state = block.state_dict()
    norm = nn.BatchNorm2d(len(state["weight"]), device=state["weight"].device)
    norm.load_state_dict(state)
    return norm.eval().requires_grad_(False)
