import pytest
import torch

from foveal import InputError, Instances, Targets
from foveal.models import backbones
from foveal.models.catalogue import build_detector, name_architecture


def test_dinov2_gives_the_features_that_transformers_does(tmp_path, monkeypatch):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    theirs = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)).eval()
    for parameter in theirs.parameters():
        parameter.detach().add_(0.02 * torch.randn_like(parameter))
    theirs.save_pretrained(tmp_path)
    monkeypatch.setattr(backbones, "hf_hub_download", lambda _, name: tmp_path / name)
    ours = backbones.build_backbone("facebook/dinov2-small", pretrained=True).eval()
    # At the size that the positions were learnt for, since the two libraries resample them differently.
    images = torch.randn(1, 3, 592, 592)
    with torch.no_grad():
        expected = theirs(torch.nn.functional.interpolate(images, 518, mode="bilinear")).last_hidden_state[:, 1:]
        assert torch.allclose(ours(images)[-1].flatten(2).transpose(1, 2), expected, atol=1e-3)


@pytest.mark.parametrize(
    "backbone",
    ["resnet10t", "convnext_atto", "mobilenetv3_small_050", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"],
)
def test_the_quick_head_sits_on_pyramids_and_transformers(backbone):
    detector = build_detector(name_architecture("quick", backbone), 2)
    targets = Targets.pad([Instances([[8, 8, 40, 40]], [1]), Instances.empty()])
    outputs = detector(torch.rand(2, 3, 64, 96), targets)
    assert outputs.boxes.shape == (2, 8 * 12 + 4 * 6 + 2 * 3, 4)
    sum(loss.total for loss in detector.losses(outputs, targets).values()).backward()
    assert [name for name, parameter in detector.named_parameters() if parameter.grad is None] == []


def test_a_misspelt_backbone_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        backbones.build_backbone("resnet18.a1_in1", pretrained=True)


def test_a_backbone_of_one_fixed_size_is_refused():
    with pytest.raises(InputError, match="inputs of any size"):
        backbones.build_backbone("maxvit_pico_rw_256", pretrained=False)
