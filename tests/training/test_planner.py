"""The planner is pure, so a table tests it: no model is built, no image read and nothing timed."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import foveal
from foveal.core.settings import flatten
from foveal.geometry import MASKS
from foveal.models.catalogue import family_of
from foveal.models.hub.kinds import KINDS
from foveal.training.options import Request
from foveal.training.overrides import Overrides
from foveal.training.planner import plan
from foveal.training.recipes import RECIPES, built_in
from foveal.training.statistics import DataStatistics, Hardware, ModelFacts, Speed

SPEED = Speed(long_side=320, backbone=0.025, detector=0.03)
CPU, GPU = Hardware(is_cpu=True, speed=SPEED), Hardware(is_cpu=False, speed=SPEED)


def model(name, size="", **facts):
    return ModelFacts(family_of(name).rules, size, **{"preparation": foveal.Preparation()} | facts)


def data(images=100, side=100, image=640, video=None, classes=1):
    """Square images with one object each, of that side in pixels."""
    return DataStatistics(
        np.full((images, 2), image), np.full(images, side / image), np.arange(images) % classes, video
    )


def planned(facts=None, statistics=None, hardware=CPU, **options):
    return plan(Overrides.read(Request(**options)), facts or QUICK, statistics or data(), hardware)


def fields(recipe):
    """By dotted key, with each stage under its name."""
    tree = msgspec.json.decode(msgspec.json.encode(recipe))
    stages = {stage["name"]: stage for stage in tree["stages"]}
    return dict(flatten(tree | stages)) | {"stages": list(stages)}


QUICK, RTMDET = model("quick"), model("rtmdet-s", "s")
OWLVIT, FINE = model("quick-owlvit", has_trained_heads=True), model("quick", is_fine=True)
SLOW = Hardware(is_cpu=True, speed=Speed(long_side=320, backbone=0.125, detector=0.125))
IN_INT8 = Hardware(is_cpu=True, speed=SPEED._replace(int8_gain=2))
TRACKER, BOXES = model("quick", "small", tracks=True), model("motip-boxes", "small", tracks=True, preparation=None)
DETR = ModelFacts(KINDS["detr"].cpu_rules, "", KINDS["detr"].preparation, is_trained=True)

# The model, the data, the hardware, the options, and what the plan must hold.
TABLE = {
    "large objects get the least input": (QUICK, data(), CPU, {}, {"size": 320}),
    "small objects get a larger one": (QUICK, data(side=16), CPU, {}, {"size": 512}),
    "tiny objects get the largest": (QUICK, data(side=4), CPU, {}, {"size": 640}),
    "images are not enlarged": (QUICK, data(side=50, image=200), CPU, {}, {"size": 224}),
    "a GPU gets the largest input": (QUICK, data(), GPU, {}, {"size": 640, "batch": 16}),
    "no time to spare": (QUICK, data(side=42), CPU, {"time": 50}, {"size": 320}),
    "some time to spare": (QUICK, data(side=42), CPU, {"time": 60}, {"size": 416}),
    "much time to spare": (QUICK, data(side=42), CPU, {"time": 600}, {"size": 512}),
    "spare time stops at the images": (QUICK, data(side=29.4, image=448), CPU, {"time": 600}, {"size": 416}),
    "ample objects need no spare time": (QUICK, data(side=64), CPU, {"time": 600}, {"size": 320}),
    "other families keep their size": (RTMDET, data(side=4), CPU, {}, {"size": 640, "epochs": 150}),
    "a trained model keeps its size": (QUICK._replace(is_trained=True), data(), CPU, {}, {"size": 640}),
    "no time for every image": (QUICK, data(), CPU, {"time": 3}, {"cached.views": 1, "cached.pool": 32}),
    "too few epochs to cache": (QUICK, data(), CPU, {"epochs": 2}, {"cached.views": None, "unfrozen.share": 0}),
    "one view": (QUICK, data(), CPU, {"time": 5}, {"cached.views": 1, "unfrozen.share": 0}),
    "a minute": (QUICK, data(), CPU, {"time": 60}, {"cached.views": 8, "unfrozen.share": 0}),
    "a minute in INT8": (QUICK, data(), IN_INT8, {"time": 60}, {"cached.views": 12, "int8": True}),
    "masks need fewer views": (QUICK._replace(shapes=(MASKS,)), data(), CPU, {"time": 60}, {"cached.pool": 425}),
    "an hour": (QUICK, data(), CPU, {"time": 3600}, {"cached.views": 16, "unfrozen.share": 0.7}),
    "views by epochs": (QUICK, data(), CPU, {"epochs": 20}, {"cached.views": 4, "unfrozen.share": 0}),
    "a GPU unfreezes sooner": (QUICK, data(), GPU, {"epochs": 30}, {"unfrozen.share": 0.7}),
    "default length": (QUICK, data(400), CPU, {}, {"epochs": 40}),
    "a latency bounds the input": (QUICK, data(side=4), CPU._replace(largest_size=384), {}, {"size": 384}),
    "a detector of large objects keeps the least input": (OWLVIT, data(side=200), SLOW, {"time": 180}, {"size": 320}),
    "it takes fewer, larger images for smaller objects": (
        OWLVIT,
        data(500, side=40),
        SLOW,
        {"time": 180},
        {"size": 768, "cached.views": 1, "cached.pool": 131},
    ),
    "with less time it takes a smaller input": (OWLVIT, data(500, side=40), SLOW, {"time": 60}, {"size": 512}),
    "many classes need many images": (OWLVIT, data(500, side=40, classes=12), SLOW, {"time": 180}, {"size": 512}),
    "few passes leave trained heads their rate": (
        OWLVIT,
        data(500),
        CPU,
        {},
        {"epochs": 12, "cached.views": 1, "optimizer.pretrained_rate": 0.04},
    ),
    "many passes slow them": (
        OWLVIT,
        data(),
        CPU,
        {"epochs": 52},
        {"cached.views": 4, "optimizer.pretrained_rate": 0.02},
    ),
    "small objects are learnt from windows of a larger input": (
        FINE,
        data(side=12),
        CPU,
        {"time": 60},
        {"size": 960, "batch": 8, "cached.window": 192, "cached.pool": 1989},
    ),
    "the user may refuse windows": (FINE, data(side=12), CPU, {"time": 60, "set": {"window": None}}, {"size": 640}),
    "each GPU caches its own views": (QUICK, data(), GPU._replace(ranks=2), {"time": 60}, {"cached.pool": 373}),
    "a tracker's recipe spares trained heads too": (
        OWLVIT._replace(tracks=True, size="small"),
        data(video=50),
        CPU,
        {"epochs": 10},
        {"optimizer.pretrained_rate": 0.04},
    ),
    "epochs are of whole images": (FINE, data(side=12), CPU, {"epochs": 9}, {"size": 640, "cached.window": None}),
    "a random backbone is never frozen": (
        QUICK._replace(is_pretrained=False),
        data(),
        CPU,
        {"epochs": 5},
        {"stages": ["unfrozen"], "unfrozen.frozen": [], "unfrozen.share": None, "optimizer.backbone_rate": 1},
    ),
    "a short run": (RTMDET, data(), CPU, {"epochs": 30}, {"batch": 4, "optimizer.nominal_batch": 4}),
    "a longer run": (RTMDET, data(), CPU, {"epochs": 200}, {"batch": 8, "optimizer.nominal_batch": 10}),
    "a long run is as published": (RTMDET, data(50_000), CPU, {}, {"batch": 16, "optimizer.nominal_batch": 64}),
    "every rank gets an image": (RTMDET, data(), Hardware(True, ranks=6), {"epochs": 1}, {"batch": 6}),
    "the batch fits the data": (RTMDET, data(3), CPU, {"batch": 8}, {"batch": 3}),
    "fine-tuning": (
        model("hub", is_trained=True),
        data(),
        CPU,
        {},
        {"epochs": 50, "optimizer.rate": pytest.approx(1e-4), "optimizer.finetune_rate": 1},
    ),
    "DETR on a CPU": (DETR, data(), CPU, {"time": 60}, {"size": 384, "cached.views": 6, "unfrozen.share": 0}),
    "DETR on small objects": (DETR, data(side=16), CPU, {}, {"size": 512}),
    "a fine-tuned DETR keeps its size": (
        DETR._replace(preparation=foveal.Preparation()),
        data(),
        CPU,
        {},
        {"size": 640},
    ),
    "the user's choices win": (
        QUICK,
        data(),
        CPU,
        {"time": 60, "size": 96, "batch": 7, "set": {"stages.cached.views": 3, "stages.1.share": 0.5}},
        {"size": 96, "batch": 7, "cached.views": 3, "unfrozen.share": 0.5},
    ),
    "a flip keeps plain views": (
        QUICK,
        data(),
        CPU,
        {"set": {"augment.flip": 0}},
        {"cached.augment.plain_views": True},
    ),
    "plain views hide no augmentation": (
        QUICK,
        data(),
        CPU,
        {"set": {"augment.flip_vertical": 0.5}},
        {"cached.augment.plain_views": False},
    ),
    "a tracker with time": (
        TRACKER,
        data(video=50),
        CPU,
        {"time": 120, "size": 320},
        {"detector.views": 7, "decoder.views": 4, "decoder.clip.length": 40, "decoder.clip.pool": None},
    ),
    "a tracker with little time and short videos": (
        TRACKER,
        data(1000, video=16),
        CPU,
        {"time": 60, "size": 320},
        {"decoder.views": 1, "decoder.clip.length": 16, "decoder.clip.pool": 214},
    ),
    "a detector that knows the classes": (
        TRACKER._replace(is_trained=True, knows_classes=True),
        data(video=50),
        CPU,
        {},
        {"stages": ["decoder"], "epochs": 160},
    ),
    "a tracker of boxes": (BOXES, data(video=50), Hardware(False), {"time": 60}, {"size": None, "batch": 4}),
}


@pytest.mark.parametrize(("facts", "statistics", "hardware", "options", "expected"), TABLE.values(), ids=TABLE)
def test_the_plan(facts, statistics, hardware, options, expected):
    found = fields(planned(facts, statistics, hardware, **options))
    assert {key: found[key] for key in expected} == expected


def test_a_family_s_recipe_may_have_any_number_of_stages(monkeypatch):
    quick = built_in("quick", "")
    cached, unfrozen = quick.stages
    stages = (cached, replace(unfrozen, share=0.6), replace(unfrozen, name="polish", share=0.1))
    monkeypatch.setitem(RECIPES, "quick", lambda _: replace(quick, stages=stages))
    assert [(stage.views, stage.share) for stage in planned(time=600).stages] == [(16, None), (None, 0.6), (None, 0)]


def test_setting_the_learning_rate_changes_nothing_else():
    default = planned(RTMDET, epochs=2)
    doubled = planned(RTMDET, epochs=2, set={"optimizer.rate": 0.002})
    assert doubled == replace(default, optimizer=replace(default.optimizer, lr=0.002))


def test_the_input_is_only_as_square_as_the_images_need():
    def fit(sizes):
        return DataStatistics(np.array(sizes), np.ones(1), np.zeros(1)).fit_input(foveal.Preparation(), 320).size

    assert fit([(480, 640)] * 50 + [(640, 480)]) == (256, 320)
    assert fit([(480, 640)] * 5 + [(640, 480)]) == (320, 320)


@pytest.mark.parametrize(
    ("facts", "statistics", "options", "message"),
    [
        (QUICK._replace(is_pretrained=False), None, {"set": {"stages.cached.views": 2}}, "no stage cached, as a backb"),
        (QUICK, None, {"recipe": "motip"}, "stage decoder trains a tracker"),
        (TRACKER, None, {"recipe": "yolox"}, "has no stage that trains a tracker"),
        (BOXES, None, {"recipe": "motip"}, "trains a detector, and there is none"),
        (TRACKER, data(video=1), {}, "no training sequence has two frames"),
    ],
)
def test_what_cannot_be_planned_is_refused_for_its_cause(facts, statistics, options, message):
    with pytest.raises(foveal.InputError, match=message):
        planned(facts, statistics, **options)
