"""Muon (Jordan et al., 2024), scaled to take AdamW's settings (Liu et al., "Muon is Scalable", 2025).

PyTorch's own takes only matrices, not convolutions, and works in bf16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAM_UPDATE_SIZE = 0.2
_RANKS = range(16, 129)
"""A narrower layer is taken for an output. Orthogonalising a wider one would cost a CPU more than its gradient."""


def orthogonalise(matrix: Tensor) -> Tensor:
    """A matrix with the same singular vectors, and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """Orthogonalises the momentum of the hidden layers in groups marked `orthogonal`. All else gets AdamW."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group["orthogonal"] else ():
                if parameter.grad is not None and min(len(parameter), parameter[0].numel()) in _RANKS:
                    self._update(parameter, parameter.grad, group)
                    parameter.grad = None
        return super().step(closure)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, momentum = self.state[parameter], group["betas"][0]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        ahead = gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - momentum), momentum).flatten(1)
        size = group["lr"] * _ADAM_UPDATE_SIZE * max(ahead.shape) ** 0.5
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(orthogonalise(ahead).reshape(parameter.shape), alpha=size)
