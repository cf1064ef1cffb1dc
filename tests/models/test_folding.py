import pytest
import torch
from timm.models.fastvit import MobileOneBlock
from torch import nn

from foveal.models.catalogue import FAMILIES, build_detector, name_architecture
from foveal.models.dfine.encoder import RepBlock
from foveal.models.folding import folded
from foveal.models.packing import pack_layers


def norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


def unsettle(network):
    torch.manual_seed(0)
    for norm in norms(network):
        for tensor, low in ((norm.running_mean, -0.2), (norm.running_var, 0.8), (norm.weight, 0.8), (norm.bias, -0.2)):
            nn.init.uniform_(tensor, low, low + 0.4)
    return network.eval()


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize(
    "name", [f"{family.name}-{family.sizes[0]}" for family in FAMILIES] + ["quick-mobilenetv2_050"]
)
def test_a_folded_copy_loses_its_norms_and_finds_the_same(name):
    detector = unsettle(build_detector(name_architecture(name), 2))
    twin, images = folded(detector, detector.example_input()), torch.rand(1, 3, 96, 64)
    assert norms(detector)
    assert not norms(twin)
    assert not any(isinstance(module, RepBlock) for module in twin.modules())
    with torch.no_grad():
        expected, got = (network.decode(network(images), 0)[0] for network in (detector, twin))
    assert got.scores[:20] == pytest.approx(expected.scores[:20], rel=1e-3)
    pack_layers(twin)
    with torch.no_grad():
        twin(torch.rand(2, 3, 128, 128))  # Its weights are laid out for this other size.
        assert twin.decode(twin(images), 0)[0].scores[:20] == pytest.approx(got.scores[:20], rel=1e-3)


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x):
        x = self.conv(x)
        return x + self.norm(x)


def test_a_convolution_that_feeds_more_than_its_norm_is_left_alone():
    network, images = unsettle(Shortcut()), torch.rand(1, 3, 8, 8)
    assert torch.equal(folded(network, images)(images), network(images))


def test_only_timms_blocks_are_reparameterised():
    class Latent(Shortcut):
        def reparameterize(self, mean, spread):
            raise AssertionError

    network, images = unsettle(nn.Sequential(Latent())), torch.rand(1, 3, 8, 8)
    assert torch.equal(folded(network, images)(images), network(images))
    block = unsettle(nn.Sequential(MobileOneBlock(3, 3, 3)))
    twin = folded(block, images)
    assert not norms(twin)
    torch.testing.assert_close(twin(images), block(images))
