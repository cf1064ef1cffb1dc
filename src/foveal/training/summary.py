"""Tells the user what a new run will do."""

from foveal.core.card import BOXES_ONLY
from foveal.core.messages import counted, duration, note, warn
from foveal.geometry.boxes import box_sides
from foveal.labels.checks.sizes import advised_tile
from foveal.models.detector import Detector
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.recipe import Stage


def announce_run(config: RunConfig, detector: Detector, data: TrainingData) -> None:
    recipe, origin, (height, width) = config.recipe, config.origin, config.preparation.size
    parameters = sum(parameter.numel() for parameter in detector.parameters())
    weights = (
        "random weights" if origin.source == "random" else f"{origin.source} (licence: {origin.licence or 'unknown'})"
    )
    detects = config.architecture.name != BOXES_ONLY
    if detects:
        size = f"{parameters / 1e6:.1f} M parameters, input {width} x {height}"
        note(f"Model: {config.architecture.name}, {size}, from {weights}.")
    else:
        note(f"Model: {BOXES_ONLY}, which needs no frames: detections are simulated from the labels.")
    length = duration(recipe.seconds) if recipe.seconds else counted(recipe.epochs or 0, "epoch")
    stages = ", then ".join(
        _describe(stage, recipe.batch_in(stage), len(data.train)) for stage in recipe.stages if stage.share != 0
    )
    note(f"Recipe: {recipe.name} for {length}, batch {recipe.batch}: {stages}.")
    if not detects:
        return
    if origin.source == "random" and "backbone" in recipe.stages[0].frozen:
        warn("The backbone is frozen at random weights. Name a pretrained --backbone, or another --recipe.")
    train = data.train
    may_tile = config.request.tile is None and not config.architecture.tracker
    if may_tile and (tile := advised_tile([train], max(height, width))):
        warn(f"Many objects are too small to see once their images are shrunk to the input. Try --tile {tile}.")
        return
    least = max(stage.augment.min_box for stage in recipe.stages)
    sides = box_sides(train.boxes).min(axis=1) * max(height, width) / train.sizes.max(axis=1)[train.owners]
    if (small := float((sides < least).mean())) > 0.05:
        warn(
            f"{small:.0%} of the objects have a side under {least:g} px at this input size, and such are not trained "
            "on. Raise --size, or pass --set augment.min_box=1."
        )


def _describe(stage: Stage, batch: int, images: int) -> str:
    if stage.clip:
        frozen = ", detector frozen" if "detector" in stage.frozen else ""
        pool = f", from {stage.clip.pool:,} of the {counted(images, 'image')}" if stage.clip.pool else ""
        return f"{stage.name} ({counted(batch, 'clip')} of {stage.clip.length} frames a step{frozen}{pool})"
    if "backbone" not in stage.frozen:
        return stage.name
    views = f"{counted(stage.views, 'view')} of each image" if stage.views else "too few passes to cache"
    return f"{stage.name} (backbone frozen, {views})"
