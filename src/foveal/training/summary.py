"""Tells the user what a new run will do."""

from collections.abc import Iterator

from foveal.core.messages import counted, duration, milliseconds, note, warn
from foveal.geometry.boxes import box_sides
from foveal.labels.checks.sizes import advised_tile
from foveal.models.catalogue import families_for
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.overrides import Overrides
from foveal.training.recipe import Stage
from foveal.training.starting_point import StartingPoint


def summarise_run(config: RunConfig, overrides: Overrides, model: StartingPoint, data: TrainingData) -> None:
    recipe, origin, name, (height, width) = (
        config.recipe,
        config.origin,
        config.architecture.name,
        config.preparation.size,
    )
    detects = config.architecture.detects
    if detects:
        for line in _geometries(config, data):
            note(line)
        parameters = sum(parameter.numel() for parameter in model.detector.parameters())
        weights = (
            f"{origin.source} (licence: {origin.licence or 'unknown'})"
            if model.facts.is_pretrained
            else "random weights"
        )
        note(f"Model: {name}, {parameters / 1e6:.1f} M parameters, input {width} x {height}, from {weights}.")
        if recipe.size:
            device = model.setting.device.type
            note(f"Prediction takes {milliseconds(model.latency(recipe.size))} an image on this {device}.")
    else:
        note(f"Model: {name}, which needs no frames: detections are simulated from the labels.")
    if tracker := config.architecture.tracker:
        note(
            f"Tracker: {tracker.size} MOTIP, {'as it was trained before' if model.tracker else 'from random weights'}. "
            f"It remembers {counted(tracker.window - 1, 'frame')} and holds {counted(tracker.words, 'track')}."
        )
    length = duration(recipe.seconds) if recipe.seconds else counted(recipe.epochs or 0, "epoch")
    stages = (_describe(stage, recipe.batch_in(stage), len(data.train)) for stage in recipe.stages if stage.share != 0)
    note(f"Recipe: {recipe.name} for {length}, batch {recipe.batch}: {', then '.join(stages)}.")
    if (speed := model.speed(overrides)) and speed.int8_gain:
        note(f"The frozen backbone runs in INT8, which is {speed.int8_gain:.1f} times as fast on this processor.")
    if not (overrides.values.get("epochs") or recipe.seconds):
        note("--epochs or --time sets another length.")
    if recipe.batch == len(data.train):
        note("The batch is all the training images.")
    if detects and model.knows_classes and recipe.stages[0].clip:
        note("The detector already knows every class, so its own stage is left out.")
    if detects and not model.facts.is_pretrained and "backbone" in recipe.stages[0].frozen:
        warn("The backbone is frozen at random weights. Name a pretrained --backbone, or another --recipe.")
    if detects:
        _warn_of_small_objects(config, data)


def _geometries(config: RunConfig, data: TrainingData) -> Iterator[str]:
    """What becomes of each that the labels have beyond boxes."""
    asked, name = config.request.task, config.architecture.name
    augments = [augment for stage in config.recipe.stages for augment in stage.augments]
    for geometry in data.train.geometries[1:]:
        noun, plural = geometry.noun, geometry.plural
        if geometry not in config.architecture.geometries:
            if not asked:
                yield f"The labels have {plural}, but {name} learns only boxes. {families_for(geometry.task)}"
            continue
        if not asked:
            yield f"Task: {geometry.task}, as the labels have {plural}; --task detect would learn boxes alone."
        if not geometry.can_mirror:
            yield f"Pictures are not mirrored, as the labels do not say which {plural} would change places."
        if any(own.affine and (own.affine.quarter_turns or own.affine.rotation >= 180) for own in augments):
            yield "Pictures are turned in every direction."
        if lacking := data.train.lacking(geometry):
            yield f"{counted(lacking, 'object')} with no {noun} will train boxes alone."
        if data.val is not None and (lacking := data.val.lacking(geometry)):
            is_most = 2 * lacking > (~data.val.crowd).sum()
            fate = "so the best model is chosen by box AP" if is_most else f"which {noun} AP leaves out"
            yield f"Validation has {counted(lacking, 'object')} with no {noun}, {fate}."


def _warn_of_small_objects(config: RunConfig, data: TrainingData) -> None:
    train, long_side = data.train, max(config.preparation.size)
    if config.request.tile is None and not config.architecture.tracker and (tile := advised_tile([train], long_side)):
        warn(f"Many objects are too small to see once their images are shrunk to the input. Try --tile {tile}.")
        return
    least = max(augment.min_box for stage in config.recipe.stages for augment in stage.augments)
    sides = box_sides(train.boxes).min(axis=1) * long_side / train.sizes.max(axis=1)[train.owners]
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
    kind = f"window of {stage.window} px" if stage.window else "view"
    kinds = f"windows of {stage.window} px" if stage.window else "views"
    if not stage.views:
        views = "too few passes to cache"
    elif stage.pool:
        views = f"{counted(stage.pool, kind, kinds)} from {counted(min(images, stage.pool), 'image')}"
    else:
        views = f"{counted(stage.views, kind, kinds)} of each image"
    return f"{stage.name} (backbone frozen, {views})"
