"""The cross-entropy of a logit against 0, which dense losses take of every class at every point."""

from typing import Any

import torch
from torch import Tensor

_LINEAR_FROM = 20.0
"""Above this, softplus is the logit itself in fp32."""


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(logits)
        return logits.neg().clamp_(min=-_LINEAR_FROM).sigmoid_().log_().neg_().clamp_(min=logits)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        logits: Tensor = ctx.saved_tensors[0]
        return logits.sigmoid().mul_(gradient)


def softplus(logits: Tensor) -> Tensor:
    """log(1 + exp(logits)) to within about 1e-7, with an exact gradient. It avoids log1p, which is slow on a CPU."""
    values: Tensor = _Softplus.apply(logits)
    return values
