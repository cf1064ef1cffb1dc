import numpy as np
import pytest

from foveal import InputError
from foveal.loading.augment.colour import HsvGain
from foveal.training.editing import edit
from foveal.training.options import parse_changes, parse_time
from foveal.training.recipes import RECIPES, built_in


def edited(*changes):
    return edit(built_in("yolox", "nano"), parse_changes(changes), "--set")


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_survives_being_plain_data(name):
    assert edit(built_in(name, "s"), {}, "") == built_in(name, "s")


def test_any_field_can_be_set():
    recipe = edited(
        "optimizer.rate=1e-3",
        "ema=none",
        "augment.flip=0",
        "stages.final.max_epochs=2",
        "stages.0.augment.mixup.probability=0.5",
        "stages.main.augment.colour.kind=hsv-gain",
        "sizes.choices=[[64, 96]]",
        "stages.final.losses.l1=2",
    )
    main, final = recipe.stages
    assert (recipe.optimizer.lr, recipe.ema, main.augment.flip, final.augment.flip) == (0.001, None, 0, 0)
    assert (final.max_epochs, final.losses, final.augment.mixup, main.augment.mixup.probability) == (
        2,
        {"l1": 2},
        None,
        0.5,
    )
    assert (main.augment.colour, main.sizes.choices) == (HsvGain(), ((64, 96),))


def test_a_nested_change_merges_and_leaves_off_what_a_stage_has_off():
    changes = {"optimizer": {"rate": np.float64(0.5)}, "augment": {"mosaic": 0.5, "flip_vertical": 1}}
    recipe = edit(built_in("yolox", "s"), parse_changes(changes), "--set")
    assert (recipe.optimizer.kind, recipe.optimizer.lr) == ("sgd", 0.5)
    assert [(stage.augment.mosaic, stage.augment.flip_vertical) for stage in recipe.stages] == [(0.5, 1), (0, 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimiser.rate=1", "no field optimiser. Did you mean 'optimizer'"),
        ("augment.mosiac=0", "augment.mosiac. Did you mean 'mosaic'"),
        ("augment.colour.heu=0", "Did you mean 'hue'"),
        ("augmnet.flip=0", "Did you mean 'augment'"),
        ("stages.finel.share=0", "Did you mean 'final'"),
        ("augment.flip=2", r"flip: Expected `float` <= 1"),
        ("optimizer.rate=.nan", "optimizer.rate"),
        ("optimizer.rate.x=1", "goes past a value"),
        ("stages.main.name=../x", "used in file names"),
        ("views=2", "both `views`"),
        ("format=2", "format 2"),
        ("stages.main.max_epochs=3", "caps a `share`"),
        ("batch", "KEY=VALUE"),
    ],
)
def test_a_wrong_change_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        edited(change)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1.5m", 90), ("1h30m", 5400), ("5 min", 300), (12, 12)])
def test_lengths_of_time(text, seconds):
    assert parse_time(text) == seconds
