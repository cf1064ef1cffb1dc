"""What an ncnn export does in place of the operators that ncnn lacks, against those operators."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torchvision.ops import roi_align

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.deploy.ncnn_graph import convert
from foveal.deploy.ncnn_lowering import Lowered
from foveal.geometry import ROTATED_BOXES
from foveal.inference.exports.description import Description
from foveal.inference.exports.ncnn_runtime import Ncnn
from foveal.inference.exports.suppression import REVISIONS
from foveal.models.catalogue import name_architecture
from foveal.models.heads.rotated import RotatedBoxHead
from tests.deploy.test_selection import Spelt, spelt_candidates
from tests.models import learnt
from tests.tiny import Tiny


def in_ncnn(detector, folder):
    classes = ClassMap.numbered("abc"[: detector.class_count])
    card = ModelCard(
        task="detect", architecture=Architecture("custom"), classes=classes, preparation=detector.preparation
    )
    path = folder / "model.param"
    Ncnn.describe(convert(detector, Description.of(card, detector, "fp32"), path), path)
    return Ncnn(path, None)


@pytest.mark.parametrize(("max_iou", "max_objects"), [(None, 50), (0.05, 50), (0.8, None)])
def test_it_selects_as_pytorch_does(max_iou, max_objects, tmp_path):
    detector, pixels = Spelt(max_iou, max_objects).eval(), spelt_candidates()[:2]
    detector.backbone = nn.Conv2d(3, 3, 1, bias=False).requires_grad_(False)  # pnnx tells the batch's axis by it.
    nn.init.dirac_(detector.backbone.weight)
    runtime, outputs = in_ncnn(detector, tmp_path), detector(detector.normalise(torch.from_numpy(pixels)))
    for least in (-20, 0.6, 0.995, 1):
        detector.limit = -least if least < 0 else None
        for found, expected in zip(
            runtime.objects(pixels, least), detector.decode(outputs, max(least, 0)), strict=True
        ):
            assert least > 0 or len(expected) > 10
            np.testing.assert_allclose(found["boxes"], expected.boxes, atol=1e-4)
            np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-6)
            assert found["classes"].tolist() == expected.classes.tolist()


@pytest.mark.parametrize("count", [0, 1, 5, 200])
def test_rotated_boxes_are_suppressed_as_the_head_does_it(count):
    random = np.random.default_rng(count)
    values = random.uniform([0, 0, 20, 8, -1.5, 0], [50, 50, 40, 20, 1.5, 1], (count, 6)).astype(np.float32)
    given = values, random.integers(2, size=count), random.random(count, np.float32)
    revised = REVISIONS[ROTATED_BOXES](*given)
    expected = RotatedBoxHead([8]).revise(*(torch.from_numpy(column)[None] for column in given))
    for column, wanted in zip(revised, expected, strict=True):
        np.testing.assert_allclose(column, wanted[0], atol=1e-4)
    assert count < 200 or 20 < (revised.scores >= 0).sum() < 180


def test_regions_are_cut_as_roi_align_cuts_them_even_past_the_map():
    class Crops(nn.Module):
        def forward(self, maps, regions):
            return roi_align(maps, regions, (3, 5), 1 / 8, 1, aligned=True)

    torch.manual_seed(0)
    corners = 100 * torch.rand(200, 2) - 30
    inputs = torch.rand(1, 2, 6, 8), torch.cat([torch.zeros(200, 1), corners, corners + 50 * torch.rand(200, 2)], dim=1)
    expected = Crops()(*inputs)
    assert 0.1 < (expected == 0).float().mean() < 0.9
    torch.testing.assert_close(Lowered(torch.export.export(Crops(), inputs).module())(*inputs), expected)


def test_a_vision_transformer_gives_the_same_candidates(tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **more: create(name, embed_dim=32, depth=3, num_heads=2, **more)
    )
    detector = learnt.untrained(name_architecture("quick-dinov2-small")).eval().requires_grad_(False)
    detector.preparation = foveal.Preparation(size=(64, 96))
    for parameter in detector.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    pixels = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    (expected,) = detector.decode(detector(detector.normalise(pixels)), 0)
    (found,) = in_ncnn(detector, tmp_path).objects(pixels.numpy(), -10)
    np.testing.assert_allclose(found["boxes"], expected.boxes[:10], atol=0.05)


@pytest.mark.parametrize(("operator", "name"), [(lambda x: x.topk(3).values, "topk"), (torch.lgamma, "torch.lgamma")])
def test_an_operator_that_ncnn_lacks_is_named(operator, name, tmp_path):
    class Unusual(Tiny):
        def candidates(self, outputs):
            return outputs[1], operator(outputs[0])

    with pytest.raises(foveal.InputError, match=f"ncnn cannot run custom, as it has no layer for {name}.*--to onnx"):
        in_ncnn(Unusual(), tmp_path)
    assert not any(tmp_path.iterdir())
