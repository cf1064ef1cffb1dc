import numpy as np
import pytest
import torch
from msgspec.structs import replace

import foveal
from foveal.core.card import Architecture, ModelCard, Origin
from foveal.core.classes import ClassMap
from foveal.inference.limits import warn_if_crowded
from foveal.labels.dataset import Split
from foveal.models.download import DownloadError
from foveal.models.storage import write_model
from foveal.training import initial_model, planner
from foveal.training.config import write_config
from foveal.training.data import read_training_data
from foveal.training.options import Request
from foveal.training.overrides import read_overrides
from foveal.training.recipes import built_in
from foveal.training.resolve import resolve
from foveal.training.task import TaskChoice
from tests.tiny import Tiny

CPU, GPU = torch.device("cpu"), torch.device("cuda")
CLASSES = ClassMap.numbered(["a"])
CLASSES = ClassMap.numbered("a")


def split(sizes=((480, 640),) * 100, side=100, objects=1):
    labelled = foveal.Instances([[0, 0, side, side]] * objects, [0] * objects)
    return Split.from_instances(CLASSES, [f"{n}.jpg" for n in range(len(sizes))], sizes, [labelled] * len(sizes))


@pytest.mark.parametrize(("side", "image", "size"), [(100, 640, 320), (16, 640, 512), (4, 640, 640), (50, 200, 224)])
def test_the_input_grows_for_small_objects_but_not_past_the_images(side, image, size):
    assert planner.quick_size(split([(image, image)], side), CPU) == size


@pytest.mark.parametrize(
    ("side", "image", "seconds", "size"),
    [
        (42, 640, 50, 320),
        (42, 640, 60, 416),
        (42, 640, 600, 512),
        (42, 448, 600, 416),
        (64, 640, 600, 320),
        (42, 640, None, 320),
    ],
)
def test_spare_time_enlarges_the_input_while_objects_are_small(monkeypatch, side, image, seconds, size):
    monkeypatch.setattr(planner, "_view_seconds", lambda *_: 0.025)
    recipe, images = replace(built_in("quick", ""), seconds=seconds), split([(image, image)] * 100, side * image / 640)
    assert planner.ample_size(320, recipe, Tiny(), images, CPU) == size


def test_the_input_is_only_as_square_as_the_images_need():
    fit = lambda sizes: planner.fit_input(foveal.Preparation(), split(sizes), 320).size  # noqa: E731
    assert fit([(480, 640)] * 50 + [(640, 480)]) == (256, 320)
    assert fit([(480, 640)] * 5 + [(640, 480)]) == (320, 320)


@pytest.mark.parametrize(
    ("seconds", "views", "unfrozen"), [(3, None, False), (5, 1, False), (60, 8, False), (3600, 16, True)]
)
def test_views_and_unfreezing_follow_the_budget(monkeypatch, seconds, views, unfrozen):
    monkeypatch.setattr(planner, "_view_seconds", lambda *_: 0.025)
    detector = Tiny()
    detector.origin = Origin("pretrained")
    first, second = planner.fit_quick_stages(
        replace(built_in("quick", ""), seconds=seconds), detector, split(), CPU
    ).stages
    assert (first.views, bool(second.share)) == (views, unfrozen)


def test_a_random_backbone_is_never_frozen():
    (stage,) = planner.fit_quick_stages(replace(built_in("quick", ""), epochs=5), Tiny(), split(), CPU).stages
    assert stage.frozen == ()


def test_a_long_run_keeps_the_published_batch_and_rate():
    recipe = built_in("rtmdet", "s")
    assert [planner.default_batch(recipe, samples, CPU) for samples in (3000, 20_000, 1e7)] == [4, 8, 16]
    assert planner.short_run_optimizer(recipe, 1e7) == recipe.optimizer
    assert planner.short_run_optimizer(recipe, 3000).nominal_batch == 16


def test_on_a_gpu_auto_falls_back_aloud_but_a_named_model_fails(monkeypatch, capsys):
    def unreachable(source):
        raise DownloadError(f"the weights of {source} cannot be downloaded")

    monkeypatch.setattr(initial_model, "open_model", unreachable)
    monkeypatch.setattr(initial_model, "build_detector", lambda *_: Tiny())
    rest = {}, CLASSES, TaskChoice(None, split(), None), GPU, lambda: "quick"
    assert initial_model.choose_start(Request(), *rest).architecture.name == "quick-resnet18"
    assert "dfine-small-coco cannot be downloaded" in capsys.readouterr().err
    with pytest.raises(DownloadError, match=r"dfine-nano-coco .* --backbone .* --weights none"):
        initial_model.choose_start(Request(model="dfine-n"), *rest)


@pytest.mark.parametrize(("objects", "limit", "warnings"), [(300, 300, 0), (301, 300, 1), (301, None, 0)])
def test_warns_of_more_objects_than_can_be_reported(capsys, objects, limit, warnings):
    warn_if_crowded(split(np.array([(480, 640)]), objects=objects), limit)
    assert capsys.readouterr().err.count("too few for 1 image") == warnings


def resolved(data, **options):
    request = Request(data=str(data), epochs=2, **{"weights": "none", "size": 64} | options)
    return resolve(request, read_training_data(request), CPU, 1, None).config


def test_setting_the_rate_changes_nothing_else(tiny_scenes):
    default = resolved(tiny_scenes, model="rtmdet-tiny").recipe.optimizer
    doubled = resolved(tiny_scenes, model="rtmdet-tiny", set={"optimizer.rate": 0.002}).recipe.optimizer
    assert doubled == replace(default, rate=0.002)


@pytest.mark.parametrize(("change", "plain"), [({"augment.flip": 0}, True), ({"augment.flip_vertical": 0.5}, False)])
def test_plain_views_never_hide_an_augmentation_that_was_asked_for(tiny_scenes, monkeypatch, change, plain):
    pretrained = Tiny()
    pretrained.origin = Origin("pretrained")
    monkeypatch.setattr(initial_model, "build_detector", lambda *_: pretrained)
    assert resolved(tiny_scenes, model="quick", set=change).recipe.stages[0].augment.plain_views == plain


def test_a_config_supplies_its_model_whatever_the_weights(tiny_scenes, tmp_path):
    first = resolved(tiny_scenes, model="yolov8-n", backbone="test_resnet")
    write_config(tmp_path / "config.yaml", first)
    again = resolved(tiny_scenes, recipe=str(tmp_path / "config.yaml"))
    assert (again.architecture, again.recipe) == (first.architecture, first.recipe)


def test_a_stage_that_random_weights_leave_out_is_refused_for_that(tiny_scenes):
    with pytest.raises(foveal.InputError, match="no stage cached, as a backbone with random weights"):
        resolved(tiny_scenes, set={"stages.cached.views": 2})


def test_on_a_gpu_a_wrong_setting_is_not_taken_for_a_failed_download(monkeypatch):
    name = "dfine-s"
    card = ModelCard(architecture=Architecture(name), classes=CLASSES, preparation=foveal.Preparation())
    monkeypatch.setattr(initial_model, "open_model", lambda _: (Tiny(), card))
    with pytest.raises(foveal.InputError, match=f"{name} has no setting named 'querys'"):
        initial_model.choose_start(
            Request(), {"querys": 9}, CLASSES, TaskChoice(None, split(), None), torch.device("cuda"), str
        )


@pytest.mark.parametrize(
    ("options", "tile"), [({}, 96), ({"tile": 0}, 0), ({"tile": 64}, 64), ({"task": "track"}, None)]
)
def test_starting_weights_bring_their_tile(tmp_path, options, tile):
    card = ModelCard(architecture=Architecture("yolov8-n"), classes=CLASSES, preparation=foveal.Preparation(), tile=96)
    write_model(tmp_path / "best.safetensors", {}, card)
    assert read_overrides(Request(weights=str(tmp_path), **options))[0].tile == tile
