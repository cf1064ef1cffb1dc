"""The published formulas, worked by hand for 1,000 steps an epoch."""

import math

import pytest
from msgspec.structs import replace

from foveal.engine.plan import Plan, plan_run, refit
from foveal.engine.ranks import Ranks
from foveal.engine.recipe import Schedule, Warmup
from foveal.engine.scheduler import Scheduler
from foveal.models.detector import Role
from foveal.training.recipe import Recipe, Sizes, Stage
from foveal.training.recipes import RECIPES, built_in
from foveal.training.sampling import BatchSampler

WEIGHT, BIAS, NORM = (Role("head", kind) for kind in ("weight", "bias", "norm"))


def scheduler(name, epochs=300, batch=16, epoch_steps=1000, size="s"):
    recipe = replace(built_in(name, size), epochs=epochs, batch=batch)
    return Scheduler(recipe, plan_run(recipe, epoch_steps * batch))


def test_yolov8_warms_up_rate_bias_rate_momentum_and_accumulation():
    table = scheduler("yolov8")
    assert table.group_settings(0, WEIGHT) == pytest.approx((0, 0.8, 5e-4))
    assert table.group_settings(0, BIAS) == pytest.approx((0.1, 0.8, 0))
    second_epoch = 0.01 * (0.01 + 0.99 * (1 - 1 / 300))
    assert table.group_settings(1500, NORM) == pytest.approx((second_epoch / 2, 0.8685, 0))
    assert table.group_settings(1500, BIAS).lr == pytest.approx(0.05 + second_epoch / 2)
    assert table.group_settings(150_999, WEIGHT) == pytest.approx((0.00505, 0.937, 5e-4))
    assert [table.window(step) for step in (0, 1000, 2000, 3000, 9000)] == [1, 2, 3, 4, 4]


def test_rate_and_decay_scale_with_the_batch():
    assert scheduler("yolov8", batch=128).group_settings(3000, WEIGHT).weight_decay == pytest.approx(1e-3)
    peak = 0.05 + 0.95 * (1 + math.cos(math.pi * 3 / 285)) / 2
    assert scheduler("yolox", batch=128).group_settings(3000, WEIGHT) == pytest.approx((0.02 * peak, 0.9, 5e-4))
    assert scheduler("rtmdet", batch=256).group_settings(140_000, WEIGHT) == pytest.approx((0.004 * 0.525, 0.9, 0.05))
    backbone = scheduler("detr", batch=32).group_settings(150_000, Role("backbone", "norm"))
    assert backbone == pytest.approx((0.0002 * 0.505, 0.9, 1e-4))


@pytest.mark.parametrize(
    ("name", "final"), [("yolov8", 20), ("yolox", 15), ("rtmdet", 20), ("detr", 20), ("dfine", 12)]
)
def test_the_final_stage_has_exactly_its_epochs_and_evaluates_each(name, final):
    table = scheduler(name)
    assert table.plan.lengths == (1000 * (300 - final), 1000 * final)
    assert [table.plan.stage_at(1000 * (300 - final) + offset) for offset in (-1, 0)] == [0, 1]
    assert [table.evaluation_interval(stage) for stage in (0, 1)] == [10, 1]


def test_a_final_stage_of_no_epochs_has_no_steps():
    recipe = built_in("yolox", "s")
    recipe = replace(recipe, epochs=10, stages=(recipe.stages[0], replace(recipe.stages[1], max_epochs=0)))
    assert plan_run(recipe, 160).lengths == (100, 0)


def test_the_cosine_reaches_its_floor_and_never_rises_again():
    table = scheduler("yolox", batch=64)
    lrs = [table.group_settings(step, WEIGHT).lr for step in range(3000, 400_000, 500)]
    assert lrs == sorted(lrs, reverse=True)
    assert table.group_settings(285_000, WEIGHT).lr == lrs[-1] == pytest.approx(0.0005)


def test_adamw_biases_start_from_zero():
    assert scheduler("rtmdet").group_settings(0, BIAS).lr == scheduler("detr").group_settings(0, BIAS).lr == 0


def test_the_ema_ramp_is_published_in_a_long_run():
    assert scheduler("yolox").ema_decay(2000) == pytest.approx(0.9998 * (1 - 1 / math.e))
    assert scheduler("dfine").ema_decay(10**6) == pytest.approx(0.9999)


@pytest.mark.parametrize("name", ["yolov8", "yolox", "rtmdet", "detr", "dfine"])
def test_a_short_run_shrinks_warm_up_average_accumulation_and_final_stage(name):
    table = scheduler(name, epochs=10, epoch_steps=20)
    final_epochs = 6 if name == "dfine" else 3
    assert table.plan.lengths == (200 - 20 * final_epochs, 20 * final_epochs)
    assert table.window(100) == 1
    lrs = [table.group_settings(step, WEIGHT).lr for step in range(200)]
    assert 10 <= lrs.index(max(lrs)) <= 20
    assert math.prod(table.ema_decay(update) for update in range(100, 200)) < 0.001
    assert f"final {final_epochs}.0" in table.describe()


def test_a_window_stops_at_the_end_of_its_stage():
    table = scheduler("yolov8")
    assert [table.window(step) for step in (279_996, 279_999, 299_998)] == [4, 1, 2]


@pytest.mark.parametrize("size", ["n", "nano", "s", "x"])
@pytest.mark.parametrize("name", ["yolov8", "yolox", "rtmdet", "detr"])
def test_the_final_stage_is_never_stronger_than_the_main_one(name, size):
    main, final = (stage.augment for stage in RECIPES[name](size).stages)
    assert (main.mosaic, final.mosaic, final.mixup) == (1, 0, None)
    if name.startswith("yolo"):
        assert final.affine is None
    else:
        assert main.affine.scale[0] <= final.affine.scale[0] < final.affine.scale[1] <= main.affine.scale[1]
        assert final.affine.translate <= main.affine.translate


def test_sizes_come_from_a_range_whose_ends_need_not_be_whole():
    assert [side for side, _ in Sizes(scale=(0.7, 1.25)).options((416, 416))] == list(range(288, 545, 32))
    assert Sizes(scale=(0.5, 1.0)).options((64, 128)) == [(32, 64), (64, 96), (64, 128)]


def test_a_size_holds_for_all_its_batches():
    sizes = Sizes(choices=((64, 96), (96, 64), (128, 128)), hold=10)
    stage = Stage(name="all", sizes=sizes)
    sampler = BatchSampler(Recipe(name="any", stages=(stage,)), 0, {"train": 16}, (64, 64), Ranks())
    drawn = [sampler.request(stage, step).size for step in range(300)]
    assert set(drawn) == set(sizes.choices)
    assert all(len(set(drawn[start : start + 10])) == 1 for start in range(0, 300, 10))


@pytest.mark.parametrize(
    ("stage", "step", "left", "lengths"),
    [(0, 100, 900, (700, 300)), (0, 600, 100, (600, 100)), (0, 600, 0, (600, 0)), (1, 750, 10, (700, 60))],
)
def test_a_refit_keeps_the_past_and_divides_the_rest(stage, step, left, lengths):
    assert refit(Plan(100, (700, 300)), built_in("yolox", "s").stages, stage, step, left).lengths == lengths


def test_step_decay_multiplies_with_warm_up():
    schedule = Schedule(shape="steps", milestones=(0.05, 0.5), warmup=Warmup(steps=100))
    table = Scheduler(Recipe(name="steps", schedule=schedule, stages=(Stage(name="all"),)), Plan(10, (1000,)))
    lrs = [table.group_settings(step, WEIGHT).lr for step in (25, 75, 100, 499, 500)]
    assert lrs == pytest.approx([0.25e-3, 0.75e-4, 1e-4, 1e-4, 1e-5])
