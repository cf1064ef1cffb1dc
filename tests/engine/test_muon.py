import pytest
import torch
from torch import nn

from foveal.engine.muon import Muon


@pytest.mark.parametrize("shape", [(32, 8, 3, 3), (64, 16, 1, 1)])
def test_equals_pytorchs_muon_on_the_flattened_kernel(shape):
    torch.manual_seed(0)
    start = torch.randn(shape) * 0.1
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.flatten(1).clone())
    options = {"lr": 0.01, "weight_decay": 0.5}
    optimizers = (
        Muon([{"params": [ours], "orthogonal": True}], **options),
        torch.optim.Muon([theirs], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
    )
    for _ in range(4):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    moved = (theirs - start.flatten(1)).norm()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * moved  # PyTorch's iterates in bf16
