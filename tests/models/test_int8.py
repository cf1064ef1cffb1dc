import pytest
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import load_file

import foveal
from foveal.labels.reading import read_dataset
from foveal.models import int8
from foveal.models.catalogue import build_detector, name_architecture
from foveal.training import detection, probing
from foveal.training.frozen import FrozenBackbone
from foveal.training.statistics import DataStatistics
from tests.models.test_folding import unsettle

needs_vnni = pytest.mark.skipif(not int8._is_supported(), reason="this processor has no VNNI")
CACHED = {"int8": True, "stages": [{"name": "cached", "frozen": ["backbone"], "views": 2}]}


def detector_of(name):
    torch.manual_seed(0)
    return unsettle(build_detector(name_architecture(name), 3))


def train(data, run, model="quick-resnet18", **changes):
    foveal.train(data, out=run, model=model, weights="none", task="detect", epochs=2, size=64, set=CACHED | changes)
    return load_file(run / "last.safetensors")["class_layers.0.weight"]


@pytest.mark.parametrize("size", [(2, 2), (4, 10), (64, 96)])
def test_pools_bytes_as_pytorch_pools_floats(size):
    maps = torch.randint(256, (2, 3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(int8._max_pooled(maps).float(), F.max_pool2d(maps.float(), 3, 2, 1))


def test_rounding_keeps_each_kernels_sum():
    weight = torch.randn(8, 4, 7, 7, generator=torch.Generator().manual_seed(0))
    integers, scales, _ = int8._quantised(weight)
    errors = integers - weight / scales[:, None, None, None]
    assert errors.abs().max() <= 1
    assert errors.sum(dim=(2, 3)).abs().max() <= 0.501


@needs_vnni
@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["quick-resnet18", "quick-resnet26", "quick-owlvit"])
def test_a_quantised_backbone_gives_nearly_the_same_maps_for_other_images(name, dtype):
    detector = detector_of(name)
    pixels = torch.randint(256, (6, 64, 96, 3), dtype=torch.uint8)
    exact, frozen = FrozenBackbone(detector, torch.float32).run(pixels[4:]), FrozenBackbone(detector, dtype)
    assert frozen.can_quantise
    assert 0 < frozen.quantise(pixels[:4]) < 0.08
    for wanted, got, alone in zip(exact, frozen.run(pixels[4:]), frozen.run(pixels[5:]), strict=True):
        assert (got - wanted).norm() < 0.08 * wanted.norm()
        assert (alone - got[1:]).norm() < 0.01 * alone.norm()


@pytest.mark.parametrize("name", ["quick-resnet18d", "quick-seresnet18", "quick-mobilenetv2_050", "yolov8-n"])
def test_other_backbones_are_left_in_floating_point(name):
    assert not FrozenBackbone(detector_of(name), torch.float32).can_quantise


@needs_vnni
@pytest.mark.parametrize(
    ("timings", "asked", "gain"), [((3, 2), None, 1.5), ((1.1, 1), None, None), ((1, 2), True, 0.5)]
)
def test_int8_is_taken_where_it_pays_or_is_asked_for(tiny_scenes, monkeypatch, timings, asked, gain):
    seconds = iter([9, *timings])
    monkeypatch.setattr(probing, "_least_seconds", lambda work: next(seconds))
    statistics = DataStatistics.of(read_dataset(tiny_scenes).splits["train"])
    probe = probing.Probe(detector_of("quick-resnet18"), statistics, torch.device("cpu"))
    assert probe.speed(64, torch.float32, asked).int8_gain == gain


@needs_vnni
def test_a_run_in_int8_repeats_and_falls_back_if_the_features_change_too_much(
    tiny_scenes, tmp_path, monkeypatch, capsys
):
    first, again = (train(tiny_scenes, tmp_path / name) for name in ("first", "again"))
    plain = train(tiny_scenes, tmp_path / "plain", int8=None)
    assert torch.equal(first, again)
    assert not torch.equal(first, plain)
    assert yaml.safe_load((tmp_path / "first" / "config.yaml").read_text())["recipe"]["int8"] is True
    monkeypatch.setattr(detection, "_MOST_INT8_ERROR", 0)
    assert torch.equal(train(tiny_scenes, tmp_path / "strict"), plain)
    assert "as INT8 changes its features by" in capsys.readouterr().err


def test_a_run_that_asks_for_int8_trains_on_a_machine_without_it(tiny_scenes, run, monkeypatch, capsys):
    monkeypatch.setattr(int8, "_is_supported", lambda: False)
    assert train(tiny_scenes, run).isfinite().all()
    assert "cannot run in INT8" in capsys.readouterr().err
