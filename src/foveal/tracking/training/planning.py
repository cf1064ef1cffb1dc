"""Settles the recipe of a run that trains a tracker, and puts a tracker on its detector."""

from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY, Architecture, TrackerShape
from foveal.core.errors import InputError, suggest
from foveal.core.messages import counted, note, warn
from foveal.core.settings import Count, Settings
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.models.detector import Detector
from foveal.models.family import read_options
from foveal.models.motip.boxes_only import BoxesOnly
from foveal.models.motip.decoder import SIZES, IdentityDecoder
from foveal.models.quick.network import Quick
from foveal.tracking.trials import require_distinct_ids
from foveal.tracking.truth import has_tracks, truths_of
from foveal.training import planner
from foveal.training.data import TrainingData
from foveal.training.fitting import with_input, with_known_losses
from foveal.training.initial_model import InitialModel
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe, Stage
from foveal.training.recipes import built_in

_DEFAULT_STEPS = 4000
_MOST_VIEWS = 8
_TRACKED_FORMATS = "MOT, DanceTrack or CVAT video labels"


class _Options(Settings, frozen=True):
    size: str | None = None
    words: Count | None = None


def fit_tracker(
    overrides: Overrides, start: InitialModel, data: TrainingData, device: torch.device, rank_count: int
) -> tuple[Recipe, Architecture]:
    detector, train, earlier = start.detector, data.train, start.tracker and start.tracker.shape
    options = read_options(Architecture("the tracker", options=overrides.tracker_options), _Options, "tracker")
    size = options.size or (earlier.size if earlier else "small")
    if size not in SIZES:
        raise InputError(f"there is no tracker of size {size!r}", suggest(size, SIZES))
    _require_tracks(data, detector, size)
    recipe = _fit_recipe(overrides, start, size, train, device, rank_count)
    fullest = int(np.diff(train.offsets).max())
    words = options.words or (
        earlier.words if earlier and earlier.size == size else max(SIZES[size].vocabulary, 2 * fullest)
    )
    if fullest > words:
        warn(f"A frame has {fullest} objects, more than the tracker's {counted(words, 'word')}.")
    window = max(stage.clip.length for stage in recipe.stages if stage.clip and stage.share != 0)
    shape = TrackerShape(size, words, window, _embedding_width(detector))
    detector.tracker, origin = IdentityDecoder(shape), "from random weights"
    if start.tracker and (start.tracker.shape.size, start.tracker.shape.looks) == (size, shape.looks):
        detector.tracker.inherit(start.tracker)
        origin = "as it was trained before"
    elif start.tracker:
        warn(f"The starting model's tracker is of size {start.tracker.shape.size}, so it is left out.")
    goes_by = "looks and boxes" if SIZES[size].has_geometry else "looks"
    note(
        f"Tracker: {size} MOTIP, {origin}. It goes by {goes_by if shape.looks else 'boxes alone'}, "
        f"remembers {counted(window - 1, 'frame')} and holds {counted(words, 'track')}."
    )
    return recipe, replace(start.architecture, tracker=shape)


def _require_tracks(data: TrainingData, detector: Detector, size: str) -> None:
    if isinstance(detector, BoxesOnly):
        if not SIZES[size].has_geometry:
            raise InputError(f"the {size} tracker goes by looks alone, and needs frames", "Take the small one.")
        if not has_tracks(data.train):
            raise InputError(f"{BOXES_ONLY} learns from tracks, and the labels have none", f"Name {_TRACKED_FORMATS}.")
    if data.val is not None and not has_tracks(data.val):
        remedy = f"Name {_TRACKED_FORMATS} with --val, or pass --val none."
        raise InputError("the validation labels have no tracks to score a tracker on", remedy)
    if not has_tracks(data.train):
        note("The training labels have no tracks, so clips are made by panning over the stills.")
    for split in data.splits.values():
        for truth in truths_of(split, crowds_as_objects=False) if split and has_tracks(split) else ():
            require_distinct_ids(truth.labelled.only(truth.counted), truth.sequence.name)


def _fit_recipe(
    overrides: Overrides, start: InitialModel, size: str, train: Split, device: torch.device, ranks: int
) -> Recipe:
    detector = start.detector
    name = BOXES_ONLY if isinstance(detector, BoxesOnly) else "motip-quick" if isinstance(detector, Quick) else "motip"
    base = built_in(overrides.base or name, size)
    if start.knows_classes and not overrides.names_stage("detector") and len(base.stages) > 1:
        base = replace(base, stages=base.stages[1:])
    recipe = overrides.applied_to(base)
    _require_sound_stages(recipe, detector)
    if start.knows_classes and recipe.stages[0].clip and not isinstance(detector, BoxesOnly):
        note("The detector already knows every class, so its own stage is left out.")
    if not recipe.epochs and not recipe.seconds:
        epochs = 30 if recipe.name == "motip" else min(200, max(1, round(_DEFAULT_STEPS * recipe.batch / len(train))))
        recipe = replace(recipe, epochs=epochs)
        note(f"Training for {counted(epochs, 'epoch')}; --epochs or --time sets another length.")
    batch = (
        recipe.batch if overrides.sets("batch") else max(ranks, min(recipe.batch, 4 if device.type == "cpu" else 16))
    )
    recipe = replace(recipe, batch=min(batch, len(train)))
    if not isinstance(detector, BoxesOnly):
        recipe = with_input(recipe, start, train, device)
    if base.stages[0].views and not base.stages[0].clip and not overrides.sets("stages"):
        first = _with_fitted_cache(base.stages[0], recipe, detector, train, device)
        recipe = replace(recipe, stages=overrides.applied_to(replace(base, stages=(first, *base.stages[1:]))).stages)
    stages = _within_sequences(recipe.stages, train)
    if recipe.seconds and not overrides.sets("stages", "views", "stages.decoder.views"):
        stages = [_with_affordable_cache(stage, recipe, detector, train, device) for stage in stages]
    if start.is_trained:
        rate = recipe.optimizer.rate * recipe.optimizer.finetune_rate
        recipe = replace(recipe, optimizer=replace(recipe.optimizer, rate=rate, finetune_rate=1.0))
    return replace(recipe, stages=tuple(with_known_losses(stage, detector) for stage in stages))


def _within_sequences(stages: Sequence[Stage], train: Split) -> list[Stage]:
    """With no clip longer than the longest video, so that the tracker looks no further back than it has learnt to."""
    timeline = Timeline(train)
    if not timeline.is_video:
        return list(stages)
    longest = max(map(len, timeline.spans()))
    if longest < 2:
        raise InputError("no training sequence has two frames", "Label longer ones.")
    return [replace(s, clip=s.clip and replace(s.clip, length=min(s.clip.length, longest))) for s in stages]


def _with_fitted_cache(stage: Stage, recipe: Recipe, detector: Detector, train: Split, device: torch.device) -> Stage:
    """The detector's stage, with the views that a `quick` run of its length would have."""
    share = stage.share or 1
    seconds, epochs = recipe.seconds and share * recipe.seconds, recipe.epochs and max(1, round(share * recipe.epochs))
    alone = replace(built_in("quick", ""), seconds=seconds, epochs=epochs, precision=recipe.precision)
    fitted = planner.fit_quick_stages(alone, detector, train, device).stages[0]
    return replace(stage, frozen=fitted.frozen, views=fitted.views)


def _with_affordable_cache(
    stage: Stage, recipe: Recipe, detector: Detector, train: Split, device: torch.device
) -> Stage:
    """A stage behind a frozen detector, with as many views as it has time for, or else with fewer frames."""
    if not (stage.clip and stage.views and recipe.seconds) or stage.clip.pool or isinstance(detector, BoxesOnly):
        return stage
    seconds = recipe.seconds * (stage.share or 1 - sum(other.share or 0 for other in recipe.stages))
    images = planner.cacheable_frames(seconds, detector, device) / (1 if has_tracks(train) else stage.clip.length)
    if images >= len(train):
        return replace(stage, views=min(_MOST_VIEWS, int(images / len(train))))
    pool = min(len(train), max(round(images), stage.clip.length if has_tracks(train) else 1))
    return replace(stage, views=1, clip=replace(stage.clip, pool=pool))


def _require_sound_stages(recipe: Recipe, detector: Detector) -> None:
    if not any(stage.clip and stage.share != 0 for stage in recipe.stages):
        remedy = f"Take motip, motip-quick or {BOXES_ONLY}, or give a stage a `clip`."
        raise InputError(f"the recipe {recipe.name} has no stage that trains a tracker", remedy)
    for stage in recipe.stages:
        if isinstance(detector, BoxesOnly) and not stage.clip:
            raise InputError(f"stage {stage.name} trains a detector, and there is none", f"Take {BOXES_ONLY}'s recipe.")
        if "detector" in stage.frozen and stage.augment.crop:
            cause = f"stage {stage.name} detects each frame by itself, so a crop would differ from one to the next"
            raise InputError(cause, f"Pass --set stages.{stage.name}.augment.crop=none.")


@torch.no_grad()
def _embedding_width(detector: Detector) -> int:
    if isinstance(detector, BoxesOnly):
        return 0
    device = next(detector.eval().parameters()).device
    images = detector.normalise(torch.zeros((1, *detector.preparation.size, 3), dtype=torch.uint8, device=device))
    features = detector.backbone(images)
    outputs = detector.outputs(features, detector.preparation.size)
    return detector.embed(images, features, outputs, 1.0)[0][1].shape[1]
