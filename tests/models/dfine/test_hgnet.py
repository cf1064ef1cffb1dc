import copy

import pytest
import torch
from timm.models.hgnet import ConvBNAct

from foveal.models.dfine.hgnet import ScaledUnit


@pytest.mark.parametrize("scale", [1.7, 0.0, -0.6])
def test_a_scaled_unit_trains_as_timms_does(scale):
    torch.manual_seed(0)
    plain, images, weights = ConvBNAct(3, 8, 3, use_lab=True), torch.randn(2, 3, 6, 6), torch.randn(2, 8, 6, 6)
    for parameter in plain.parameters():
        parameter.detach().normal_()
    plain.lab.scale.detach().fill_(scale)
    results = []
    for unit in (ScaledUnit(copy.deepcopy(plain)), plain):
        (maps := unit(images)).backward(weights)
        results.append([maps, unit.state_dict(), {name: own.grad for name, own in unit.named_parameters()}])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
