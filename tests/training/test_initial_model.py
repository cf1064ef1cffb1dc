import pytest
import torch

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.models.download import DownloadError
from foveal.models.storage import write_model
from foveal.training import initial_model
from foveal.training.config import write_config
from foveal.training.configuring import NewRun, read_new_data
from foveal.training.data import read_training_data
from foveal.training.initial_model import ModelChooser, inheriting
from foveal.training.options import Request
from foveal.training.overrides import Overrides
from foveal.training.starting_point import Setting
from foveal.training.statistics import DataStatistics
from tests.tiny import Tiny


def card(name, **fields):
    classes = ClassMap.numbered("a")
    return ModelCard(architecture=Architecture(name), classes=classes, preparation=foveal.Preparation(), **fields)


def completed(**options):
    request = Request(**options)
    return inheriting(request, overrides := Overrides.read(request)), overrides


def chosen(data, device, **options):
    request, overrides = completed(data=str(data), **options)
    data = read_training_data(request)
    return ModelChooser(request, overrides, data, Setting(DataStatistics.of(data.train), torch.device(device))).choose(
        None
    )


def configured(data, **options):
    request, overrides = completed(data=str(data), epochs=2, weights="none", size=64, **options)
    return NewRun(request, overrides, read_new_data(request), None, torch.device("cpu"), 1, None).configure()


def test_on_a_gpu_auto_falls_back_aloud_but_a_named_model_fails(tiny_scenes, monkeypatch, capsys):
    def unreachable(source):
        raise DownloadError(f"the weights of {source} cannot be downloaded")

    monkeypatch.setattr(initial_model, "open_model", unreachable)
    monkeypatch.setattr(initial_model, "build_detector", lambda *_: Tiny())
    assert chosen(tiny_scenes, "cuda").architecture.name == "quick-resnet18"
    assert "dfine-small-coco cannot be downloaded" in capsys.readouterr().err
    with pytest.raises(DownloadError, match=r"dfine-nano-coco .* --backbone .* --weights none"):
        chosen(tiny_scenes, "cuda", model="dfine-n")


def test_on_a_gpu_a_wrong_setting_is_not_taken_for_a_failed_download(tiny_scenes, monkeypatch):
    monkeypatch.setattr(initial_model, "open_model", lambda _: (Tiny(), card("dfine-s")))
    with pytest.raises(foveal.InputError, match="dfine-s has no setting named 'querys'"):
        chosen(tiny_scenes, "cuda", set={"model.querys": 9})


def test_a_config_supplies_its_model_seed_and_tile_whatever_the_weights(tiny_scenes, tmp_path):
    first = configured(tiny_scenes, model="yolov8-n", backbone="test_resnet", seed=5, tile=64)
    write_config(tmp_path / "config.yaml", first)
    again = configured(tiny_scenes, recipe=str(tmp_path / "config.yaml"))
    assert (again.architecture, again.recipe, again.seed, again.request.tile) == (
        first.architecture,
        first.recipe,
        5,
        64,
    )


@pytest.mark.parametrize(
    ("options", "tile"), [({}, 96), ({"tile": 0}, 0), ({"tile": 64}, 64), ({"task": "track"}, None)]
)
def test_starting_weights_bring_their_tile(tmp_path, options, tile):
    write_model(tmp_path / "best.safetensors", {}, card("yolov8-n", tile=96))
    assert completed(weights=str(tmp_path), **options)[0].tile == tile
