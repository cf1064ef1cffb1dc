"""The exponential moving average (EMA) of a model's weights."""

import copy
from itertools import chain

import torch
from torch import Tensor, nn


def running_statistics(model: nn.Module) -> list[Tensor]:
    """The buffers that a forward pass may change. One that is not saved, or holds an infinity, is a constant."""
    saved = set(model.state_dict(keep_vars=True).values())
    buffers = (buffer for module in model.modules() if module.training for buffer in module.buffers(recurse=False))
    return [buffer for buffer in buffers if buffer in saved and buffer.isfinite().all()]


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(chain(model.named_parameters(), model.named_buffers()))


class ModelEma:
    def __init__(self, live: nn.Module) -> None:
        self.model = copy.deepcopy(live).eval().requires_grad_(False)
        self._live = live
        self._averaged: list[Tensor] = []
        self._sources: list[Tensor] = []

    @torch.no_grad()
    def follow_stage(self) -> None:
        """From now on average what can change. What is frozen is copied once, and costs nothing after."""
        statistics, live = set(running_statistics(self._live)), _tensors(self._live)
        self._averaged, self._sources = [], []
        for name, twin in _tensors(self.model).items():
            source = live[name]
            if not source.is_floating_point():
                continue
            if source.requires_grad or source in statistics:
                self._averaged.append(twin)
                self._sources.append(source)
            else:
                twin.copy_(source)

    @torch.no_grad()
    def update(self, decay: float) -> None:
        torch._foreach_lerp_(self._averaged, self._sources, 1 - decay)
