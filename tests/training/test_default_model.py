"""Speeds are given, not measured: ResNet-18 takes 25 ms at 320 px, and OWL-ViT three times that."""

from functools import partial

import numpy as np
import pytest
import torch

import foveal
from foveal.labels.scenes import write_scenes
from foveal.models import backbones
from foveal.models.download import DownloadError
from foveal.models.owlvit import published
from foveal.models.owlvit.network import OwlVit
from foveal.tracking.training.initial_tracker import add_tracker
from foveal.training.config import write_config
from foveal.training.configuring import NewRun, read_new_data
from foveal.training.options import Options
from foveal.training.overrides import Overrides
from foveal.training.probing import Probe
from foveal.training.statistics import Speed
from tests.learnable import colour_coded_scene
from tests.models.owlvit import tiny
from tests.scenes import generate_large_scene, write_clips


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("scenes"), {"train": 40, "val": 4}, 320)
    return folder


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    write_clips(folder := tmp_path_factory.mktemp("clips"), {"train": 4, "val": 1}, size=320, frames=15)
    return folder


@pytest.fixture(scope="module", autouse=True)
def stand_ins(tmp_path_factory):
    def latency(probe, size):
        return (0.075 if isinstance(probe.detector, OwlVit) else 0.025) * (size / 320) ** 2

    with pytest.MonkeyPatch.context() as patch:
        tiny.publish(patch, tmp_path_factory.mktemp("owlvit"))
        patch.setattr(Probe, "latency", latency)
        patch.setattr(Probe, "speed", lambda probe, size, *_: Speed(size, latency(probe, size), latency(probe, size)))
        yield


def configured(data, **options):
    request = Options.of({"data": data, "out": "unused", "task": "detect"} | options).request
    return NewRun(
        request, Overrides.read(request), read_new_data(request), None, torch.device("cpu"), 1, add_tracker
    ).configure()


@pytest.mark.parametrize(
    ("recall", "options", "name", "reason"),
    [
        (0.6, {"time": 60}, "owlvit", "average recall of 0.60"),
        (0.6, {}, "owlvit", "trial on 8 training images"),
        (0.2, {"epochs": 20}, "resnet18", "average recall of 0.20"),
        (0.6, {"time": 30}, "resnet18", "time is too short"),
        (0.6, {"time": 50, "size": 768}, "resnet18", "time is too short"),
        (0.6, {"epochs": 2}, "resnet18", "little from 2 epochs"),
        (0.6, {"epochs": 20, "size": 128}, "resnet18", "for inputs of 224 to 768 px"),
        (0.6, {"epochs": 20, "set": {"size": 1024}}, "resnet18", "for inputs of 224 to 768 px"),
        (0.6, {"epochs": 20, "recipe": "quick"}, "resnet18", "settings given"),
        (0.6, {"time": 60, "latency": "25ms"}, "resnet18", "cannot keep to --latency"),
    ],
)
def test_the_start_is_chosen_for_a_reason_that_is_told(scenes, monkeypatch, capsys, recall, options, name, reason):
    monkeypatch.setattr(Probe, "box_recall", lambda *_: recall)
    assert configured(scenes, **options).architecture.name == f"quick-{name}"
    assert reason in next(line for line in capsys.readouterr().err.splitlines() if line.startswith("Start:"))


@pytest.mark.parametrize(
    ("options", "is_offered"),
    [
        ({"latency": "25ms"}, True),
        ({"latency": "25ms", "unlabelled": "photos"}, False),
        ({"latency": "25ms", "size": 128}, False),
    ],
)
def test_a_teacher_is_offered_where_the_latency_rules_the_strong_model_out(scenes, capsys, options, is_offered):
    configured(scenes, time=60, **options)
    assert ("pass --unlabelled" in capsys.readouterr().err) == is_offered


def test_crowded_images_need_a_better_trial(scenes, monkeypatch, capsys):
    monkeypatch.setattr(Probe, "box_recall", lambda *_: 0.6)
    assert configured(scenes, epochs=20).architecture.name == "quick-owlvit"
    monkeypatch.setattr("foveal.training.default_model._CROWDED_OBJECTS", 2)
    assert configured(scenes, epochs=20).architecture.name == "quick-resnet18"
    assert "it needs 0.65 in crowded images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recall", "options", "name", "reason"),
    [
        (0.6, {"time": 120}, "owlvit", "average recall of 0.60"),
        (0.6, {"time": 46}, "resnet18", "time is too short"),
        (0.2, {"time": 600}, "resnet18", "average recall of 0.20"),
        (0.6, {"epochs": 20}, "resnet18", "only where a --time pays"),
    ],
)
def test_a_tracker_starts_from_owlvit_if_every_frame_can_be_afforded(
    clips, monkeypatch, capsys, recall, options, name, reason
):
    monkeypatch.setattr(Probe, "box_recall", lambda *_: recall)
    run = configured(clips, task="track", set={"clip.length": 6}, **options)
    assert (run.architecture.name, run.architecture.tracker.window) == (f"quick-{name}", 6)
    assert reason in capsys.readouterr().err


def test_dinov2_is_next_where_there_is_time(scenes, monkeypatch):
    monkeypatch.setattr(Probe, "box_recall", lambda *_: 0.2)
    monkeypatch.setattr(
        backbones, "_dinov2_weights", lambda _: backbones.build_backbone("dinov2-small", False).network.state_dict()
    )
    assert configured(scenes, time=120).architecture.name == "quick-dinov2-small"


def test_the_trial_sees_each_tile_with_its_own_labels(tmp_path, monkeypatch):
    shown = []

    def record(probe, split, images, size):
        shown.extend((split.labelled_image(index), split.objects(index)) for index in images)
        return 1

    monkeypatch.setattr(Probe, "box_recall", record)
    write_scenes(tmp_path, {"train": 6, "val": 2}, 448, generate=colour_coded_scene)
    configured(tmp_path, epochs=10, tile=256)
    assert len(shown) == 8
    for pixels, objects in shown:
        for mask, kind in zip(objects.masks, objects.classes, strict=True):
            assert np.median(pixels[mask.to_rle(*pixels.shape[:2]).to_bitmap(), kind]) > 150


def test_a_run_s_pool_is_kept_only_for_the_same_data_and_time(scenes, tmp_path):
    first = configured(scenes, model="quick-resnet18", time=3)
    write_config(recipe := tmp_path / "config.yaml", first)
    assert configured(scenes, recipe=recipe).recipe.stages[0].pool == first.recipe.stages[0].pool < 40
    for options in ({"time": 600}, {"epochs": 5}, {"set": {"views": None}}):
        assert configured(scenes, recipe=recipe, **options).recipe.stages[0].pool is None


def test_its_recipe_names_owlvit(scenes):
    assert configured(scenes, recipe="owlvit").architecture.name == "quick-owlvit"


def test_offline_the_default_gives_way_but_a_named_model_fails(scenes, monkeypatch, capsys):
    def unreachable(*_):
        raise OSError("no route")

    monkeypatch.setattr(published, "hf_hub_download", unreachable)
    assert configured(scenes, time=60).architecture.name == "quick-resnet18"
    assert "google/owlvit-base-patch32 cannot be downloaded" in capsys.readouterr().err
    with pytest.raises(DownloadError, match="--weights none"):
        configured(scenes, model="quick-owlvit")


@pytest.mark.parametrize(("latency", "size", "shown"), [("30ms", 320, 25), ("20 ms", 256, 16), (0.005, 128, 4)])
def test_the_input_shrinks_to_keep_to_a_latency(scenes, capsys, latency, size, shown):
    assert configured(scenes, model="quick-resnet18", epochs=1, latency=latency).recipe.size == size
    assert f"Prediction takes {shown}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latency": "1ms"}, r"takes 4\.0 ms an image at 128 px here, and --latency is 1\.0 ms"),
        ({"latency": "20ms", "size": 320}, "takes 25 ms an image at 320 px"),
        ({"latency": "50"}, "Give a number and a unit"),
        ({"latency": "50m"}, "Give a number and a unit"),
    ],
)
def test_a_latency_that_cannot_be_kept_or_read_is_refused(scenes, options, message):
    with pytest.raises(foveal.InputError, match=message):
        configured(scenes, epochs=1, **options)


def test_small_objects_get_fine_levels_and_windows_and_tiles_where_no_input_shows_them(tmp_path):
    generate = partial(generate_large_scene, count=20)
    write_scenes(tmp_path / "small", {"train": 4, "val": 1}, 960, generate=generate)
    config = configured(tmp_path / "small", time=60)
    assert (config.architecture.options, config.request.tile) == ({"fine": True}, None)
    assert config.recipe.stages[0].window == 192
    write_scenes(tmp_path / "tiny", {"train": 1, "val": 1}, 3200, generate=generate)
    assert configured(tmp_path / "tiny", time=60).request.tile >= 640
    assert not configured(tmp_path / "tiny", time=60, tile=0).request.tile
