"""The built-in recipes. Values are the published ones; the scheduler shrinks them to fit a short run."""

from collections.abc import Callable

from msgspec.structs import replace

from foveal.core.errors import InputError, suggest
from foveal.engine.recipe import Ema, Optimizer, Schedule, Warmup
from foveal.loading.augment.colour import HsvGain, HsvShift, Photometric
from foveal.loading.augment.settings import Augment, CopyPaste, Mixup
from foveal.loading.augment.spatial import Affine, Crop, ZoomOut
from foveal.training.recipe import Recipe, Sizes, Stage
from foveal.training.tracking_recipes import motip, motip_boxes, motip_quick

_SMALLEST = ("n", "nano")
_GENTLE_AFFINE = Affine(scale=(0.5, 1.5), translate=0.1)
_SGD_WARMUP = Warmup(epochs=3, bias_lr=0.1, momentum=0.8)
_HOLD = Schedule(shape="hold")


def _with_final_stage(main: Stage, epochs: int, affine: Affine | None = None, **changes: object) -> tuple[Stage, Stage]:
    """The main stage, then one without mosaic and mixup that sees images as they will be predicted."""
    augment = replace(main.augment, mosaic=0.0, mixup=None, affine=affine)
    final = replace(main, name="final", share=0.3, max_epochs=epochs, augment=augment, evaluate_every=1)
    return main, replace(final, **{"keep_before": True, **changes})


def quick(size: str) -> Recipe:
    augment = Augment(affine=Affine(scale=(0.6, 1.4), translate=0.15), colour=HsvGain(saturation=0.3, value=0.2))
    restart = Schedule(peak=0.25, warmup=Warmup(steps=50))
    return Recipe(
        name="quick",
        batch=4,
        optimizer=Optimizer(kind="muon", lr=0.004, weight_decay=0.05, backbone_lr=0.25, max_grad_norm=35),
        schedule=Schedule(warmup=Warmup(steps=100)),
        stages=(
            Stage(name="cached", frozen=("backbone",), views=4, augment=replace(augment, plain_views=True)),
            Stage(name="unfrozen", share=0.7, frozen=("backbone-norms",), augment=augment, schedule=restart),
        ),
    )


def owlvit(size: str) -> Recipe:
    """`quick`, with far smaller steps for a backbone that was trained for detection already."""
    recipe = quick(size)
    optimizer = replace(recipe.optimizer, backbone_lr=0.005, max_grad_norm=5)
    return replace(recipe, name="owlvit", optimizer=optimizer)


def cutler(size: str) -> Recipe:
    """For labels that miss objects, such as MaskCut's. It is `quick` with CutLER's copy-paste and DropLoss."""
    return _pasting("cutler", quick(size), CopyPaste(), drop_loss=0.01)


def self_training(size: str) -> Recipe:
    """CutLER's later rounds, which go on from the round before at half its rate."""
    recipe = _pasting("self-training", quick(size), CopyPaste(scale=(0.5, 1.0)), drop_loss=None)
    return replace(recipe, optimizer=replace(recipe.optimizer, finetune_lr=0.5))


def _pasting(name: str, recipe: Recipe, copy_paste: CopyPaste, drop_loss: float | None) -> Recipe:
    stages = (
        replace(stage, augment=replace(stage.augment, copy_paste=copy_paste, plain_views=False), drop_loss=drop_loss)
        for stage in recipe.stages
    )
    return replace(recipe, name=name, stages=tuple(stages))


def yolov8(size: str) -> Recipe:
    augment = Augment(
        mosaic=1.0,
        affine=_GENTLE_AFFINE if size in _SMALLEST else Affine(scale=(0.1, 2.0), translate=0.2),
        mixup=Mixup(kind="beta", probability={"m": 0.1, "l": 0.15, "x": 0.2}.get(size, 0.05)),
        colour=HsvGain(),
        min_box=8,
    )
    return Recipe(
        name="yolov8",
        optimizer=Optimizer(
            kind="sgd",
            lr=0.01,
            momentum=0.937,
            weight_decay=5e-4,
            max_grad_norm=10,
            scaled=("weight_decay",),
            accumulate="nominal",
            sum_over_images=True,
        ),
        schedule=Schedule(shape="linear", floor=0.01, by_epoch=True, warmup=_SGD_WARMUP),
        ema=Ema(decay=0.9999),
        stages=_with_final_stage(Stage(name="main", augment=augment, sizes=Sizes(scale=(0.5, 1.5))), epochs=20),
    )


def yolox(size: str) -> Recipe:
    augment = Augment(
        mosaic=1.0,
        affine=replace(_GENTLE_AFFINE, rotation=10, shear=2, scale=(0.5, 1.5) if size in _SMALLEST else (0.1, 2.0)),
        mixup=None if size in _SMALLEST else Mixup(),
        colour=HsvShift(),
        min_box=8,
    )
    main = Stage(name="main", augment=augment, sizes=Sizes(scale=(0.7, 1.25), hold=10))
    return Recipe(
        name="yolox",
        optimizer=Optimizer(kind="sgd", lr=0.01, weight_decay=5e-4, scaled=("rate",)),
        schedule=Schedule(floor=0.05, by_epoch=True, warmup=_SGD_WARMUP),
        stages=_with_final_stage(main, epochs=15, schedule=_HOLD, losses={"l1": 1.0}),
    )


def _rtmdet_stages(size: str, **final: object) -> tuple[Stage, Stage]:
    smallest = size in _SMALLEST
    affine = _GENTLE_AFFINE if smallest else Affine(scale=(0.1, 2.0), translate=0.2)
    augment = Augment(mosaic=1.0, affine=affine, mixup=None if smallest else Mixup(), colour=HsvShift(), min_box=8)
    main = Stage(name="main", augment=augment, sizes=Sizes(scale=(0.5, 1.25 if size in ("l", "x") else 1.5)))
    # The final stage is never stronger than the main one, which the smallest models' published values would make it.
    return _with_final_stage(main, 20, affine if smallest else replace(affine, scale=(0.5, 2.0)), **final)


def rtmdet(size: str) -> Recipe:
    return Recipe(
        name="rtmdet",
        optimizer=Optimizer(lr=0.001, weight_decay=0.05, max_grad_norm=35, scaled=("rate",)),
        schedule=Schedule(floor=0.05, by_epoch=True, warmup=Warmup(epochs=3)),
        stages=_rtmdet_stages(size, schedule=_HOLD),
    )


def detr(size: str) -> Recipe:
    return Recipe(
        name="detr",
        optimizer=Optimizer(
            lr=0.001,
            weight_decay=1e-4,
            decayed=("weight", "bias", "norm"),
            backbone_lr=0.1,
            finetune_lr=0.1,
            nominal_batch=16,
            scaled=("rate",),
        ),
        schedule=Schedule(shape="linear", floor=0.01, by_epoch=True, warmup=Warmup(epochs=3)),
        stages=_rtmdet_stages(size, keep_before=False),
    )


def detr_cached(size: str) -> Recipe:
    """For a trained DETR on a CPU: the stages of `quick`, in which the encoder, the decoder and the heads train."""
    optimizer = Optimizer(lr=2e-4, weight_decay=1e-4, backbone_lr=0.1, max_grad_norm=0.1)
    return replace(quick(size), name="detr-cached", optimizer=optimizer)


# By size: the learning rate, the backbone's multiple of it, the batch that it is for, and the weight of the base size.
_DFINE = {
    "n": (8e-4, 0.5, 128, None),
    "s": (2e-4, 0.5, 32, 20),
    "m": (2e-4, 0.1, 32, 6),
    "l": (2.5e-4, 0.05, 32, 4),
    "x": (2.5e-4, 0.01, 32, 3),
}


def dfine(size: str) -> Recipe:
    lr, backbone_lr, batch, base_weight = _DFINE.get(size, _DFINE["s"])
    large = size in ("l", "x")
    augment = Augment(
        zoom_out=ZoomOut(),
        crop=Crop(probability=0.8, min_ious=(0.0, 0.1, 0.3, 0.5, 0.7, 0.9), tries=40),
        colour=Photometric(brightness_shift=0, brightness_gain=0.125, shuffle_channels=True),
        fill=0,
    )
    sizes = Sizes(scale=(0.75, 1.25), base_weight=base_weight) if base_weight else None
    main = Stage(name="main", frozen=("backbone-norms",) if large else (), augment=augment, sizes=sizes)
    final = Stage(name="final", frozen=main.frozen, share=0.6, start_from="best", evaluate_every=1)
    return Recipe(
        name="dfine",
        optimizer=Optimizer(
            lr=lr,
            weight_decay=1.25e-4 if large else 1e-4,
            decayed=("weight", "bias") if large else ("weight",),
            backbone_lr=backbone_lr,
            max_grad_norm=0.1,
            nominal_batch=batch,
            scaled=("rate",),
        ),
        schedule=Schedule(shape="constant", warmup=Warmup(steps=500)),
        ema=Ema(decay=0.9999, ramp=1000),
        stages=(main, replace(final, max_epochs=8 if large else 12)),
    )


RECIPES: dict[str, Callable[[str], Recipe]] = {
    recipe("").name: recipe
    for recipe in (
        *(quick, owlvit, yolov8, yolox, rtmdet, detr, detr_cached, dfine),
        *(cutler, self_training, motip, motip_quick, motip_boxes),
    )
}


def built_in(name: str, size: str) -> Recipe:
    """The recipe of that name, for a model of that size (`n`, `tiny`, ...)."""
    if name not in RECIPES:
        raise InputError(f"there is no recipe or recipe file named {name!r}", suggest(name, RECIPES))
    return RECIPES[name](size)
