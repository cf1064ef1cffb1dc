"""Folds batch norms and parallel branches into convolutions, for a network that will only run forwards."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_leaves

from foveal.models.merging import merge_blocks

M = TypeVar("M", bound=nn.Module)


@torch.no_grad()
def folded(network: M, example: Tensor) -> M:
    """A faster copy in evaluation mode. The pairs are found by running `example`, so any network will do."""
    # Kept in case a convolution also feeds something other than its norm, which only the outputs would show.
    plain = copy.deepcopy(network).eval().requires_grad_(False)
    twin = copy.deepcopy(plain)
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
    return twin if _agree(_probe(plain, example), _probe(twin, example)) else plain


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
