"""The built-in recipes that train a tracker. Each takes the tracker's size."""

from msgspec.structs import replace

from foveal.engine.recipe import Optimizer, Schedule, Warmup
from foveal.loading.augment.colour import HsvGain
from foveal.loading.augment.settings import Augment, Mixup
from foveal.loading.augment.spatial import Affine
from foveal.loading.clips import Clip
from foveal.training.recipe import Recipe, Stage

_AUGMENT = Augment(affine=Affine(scale=(0.7, 1.3), translate=0.1), colour=HsvGain(saturation=0.3, value=0.2))
_COSINE = Schedule(warmup=Warmup(steps=100))
# Swapping half of all observations, as published, would leave no path to follow.
_SMALL_CLIP = Clip(length=40, stride=2, reverse=0.5, identities=20, decodings=1, switch=0.01, dropout=0.4)


def _decoder_stage(size: str) -> Stage:
    augment = replace(_AUGMENT, plain_views=True)
    stage = Stage(name="decoder", frozen=("detector",), clip=Clip(), views=2, augment=augment, schedule=_COSINE)
    if size == "published":
        return replace(stage, batch=1)
    return replace(stage, clip=replace(_SMALL_CLIP, false_detections=6), batch=4)


def motip(size: str) -> Recipe:
    """From a trained detector, the joint stage has the published values."""
    decoder, steps = _decoder_stage(size), Schedule(shape="steps", warmup=Warmup(epochs=1))
    assert decoder.clip is not None
    clip = replace(decoder.clip, length=30, checkpoint_decoder=size == "published")
    tracker_lr = 1 if size == "published" else 8
    return Recipe(
        name="motip",
        batch=8,
        optimizer=Optimizer(
            lr=4e-4,
            weight_decay=5e-4,
            backbone_lr=0.1,
            offsets_lr=0.05,
            tracker_lr=tracker_lr,
            dictionary_lr=tracker_lr,
            finetune_lr=0.25,
            max_grad_norm=0.1,
        ),
        schedule=replace(steps, milestones=(0.75,)),
        stages=(
            Stage(name="detector", share=0.5, augment=_AUGMENT),
            decoder,
            Stage(name="joint", share=0.35, batch=1, clip=clip, augment=_AUGMENT, schedule=steps, evaluate_every=1),
        ),
    )


def motip_quick(size: str) -> Recipe:
    """For a CPU: a head on a cached backbone, then the tracker on that detector's cached objects.

    It has no EMA. One that suits the detector's thousands of steps would lag behind the tracker's hundreds.
    """
    augment = replace(_AUGMENT, plain_views=True)
    tracker_lr = 0.25 if size == "published" else 1
    return Recipe(
        name="motip-quick",
        batch=4,
        optimizer=Optimizer(
            kind="muon",
            lr=0.004,
            tracker_lr=tracker_lr,
            dictionary_lr=tracker_lr,
            backbone_lr=0.25,
            max_grad_norm=35,
        ),
        schedule=_COSINE,
        ema=None,
        stages=(
            Stage(name="detector", share=0.4, frozen=("backbone",), views=2, augment=augment),
            _decoder_stage(size),
        ),
    )


def motip_boxes(size: str) -> Recipe:
    return Recipe(
        name="motip-boxes",
        batch=4,
        optimizer=Optimizer(kind="muon", lr=0.004, max_grad_norm=1),
        schedule=_COSINE,
        stages=(Stage(name="decoder", clip=_SMALL_CLIP, augment=Augment(mixup=Mixup(probability=0.5), flip=0)),),
    )
