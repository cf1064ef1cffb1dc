"""The exponential moving average (EMA) of a model's weights."""

import copy

import torch
from torch import Tensor, nn


class Average:
    def __init__(self, live: nn.Module) -> None:
        self.model = copy.deepcopy(live).eval().requires_grad_(False)
        self._live = live
        self._averaged: list[Tensor] = []
        self._sources: list[Tensor] = []

    @torch.no_grad()
    def follow_stage(self) -> None:
        """From now on average what can change. What is frozen is copied once, and costs nothing after."""
        self._averaged, self._sources = [], []
        for live, twin in zip(self._live.modules(), self.model.modules(), strict=True):
            for source, target in zip(live.buffers(recurse=False), twin.buffers(recurse=False), strict=True):
                self._follow(source, target, live.training and source.is_floating_point())
        for source, target in zip(self._live.parameters(), self.model.parameters(), strict=True):
            self._follow(source, target, source.requires_grad)

    def _follow(self, source: Tensor, target: Tensor, changes: bool) -> None:
        if changes:
            self._averaged.append(target)
            self._sources.append(source)
        elif source.is_floating_point():
            target.copy_(source)

    @torch.no_grad()
    def update(self, decay: float) -> None:
        torch._foreach_lerp_(self._averaged, self._sources, 1 - decay)
