"""Turns a request into the settings and the first weights of a new run."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from msgspec.structs import replace

from foveal.core.errors import InputError, first_few
from foveal.core.messages import note, warn
from foveal.engine.folder import RunFolder
from foveal.labels.checks.sizes import advised_tile
from foveal.loading.augment.pasting import require_objects_to_paste
from foveal.models.detector import Detector
from foveal.models.motip.decoder import IDENTITY, IdentityDecoder
from foveal.models.opening import stored_card
from foveal.training.cache_planner import LARGEST_WINDOWED_SIZE
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData, read_training_data
from foveal.training.initial_model import ModelChooser
from foveal.training.options import Request
from foveal.training.overrides import Overrides, names_model
from foveal.training.recall import require_recall_classes
from foveal.training.recipe import Stage
from foveal.training.sampling import require_sources
from foveal.training.starting_point import Setting, StartingPoint
from foveal.training.statistics import DataStatistics
from foveal.training.summary import summarise_run

_TILE_INPUT = 640
AddTracker = Callable[[StartingPoint, Overrides, TrainingData], StartingPoint]


class NewRun(NamedTuple):
    config: RunConfig
    data: TrainingData
    detector: Detector
    fetching_seconds: float
    """Time spent getting the starting weights, which a time budget leaves out."""


def configure_run(
    request: Request,
    overrides: Overrides,
    custom: Detector | None,
    device: torch.device,
    ranks: int,
    add_tracker: AddTracker,
    folder: RunFolder | None = None,
) -> NewRun:
    if (source := request.source) is None:
        raise InputError("there is no data to train on", "Name its folder: foveal train DATA --out RUN.")
    card = stored_card(request.weights)
    data = read_training_data(request, folder, val=card.validated_on if card else {})
    require_recall_classes(request.recall or {}, data.val)
    if custom is None and (tile := _automatic_tile(request, overrides, data)):
        note(f"The objects are too small to see in whole images, so they are cut up as by --tile {tile}.")
        request, data = replace(request, tile=tile), data.in_tiles(tile)
    train, statistics = data.train, DataStatistics.of(data.train, request.tile)
    chooser = ModelChooser(request, overrides, data, Setting(statistics, device, ranks))
    model = chooser.choose(custom)
    if request.recall and not model.architecture.detects:
        raise InputError("--recall fits a detector's threshold, and this run trains no detector", "Leave it out.")
    if request.task == "track" or not model.architecture.detects:
        model = add_tracker(model, overrides, data)
    elif any(key.startswith("tracker.") for key in request.set or ()):
        raise InputError("--set tracker changes a tracker, and this run trains none", "Pass --task track.")
    elif model.tracker:
        note("The starting model's tracker is left out. --task track would keep it.")

    detector, architecture = model.detector, model.architecture
    recipe = model.plan(overrides, request.latency)
    recipe = replace(recipe, stages=tuple(_with_known_losses(stage, detector) for stage in recipe.stages))

    require_sources(recipe, {name: len(split) for name, split in data.sources.items()}, ranks)
    if any(
        augment.copy_paste and augment.copy_paste.probability for stage in recipe.stages for augment in stage.augments
    ):
        require_objects_to_paste(train, source)
    if recipe.size and architecture.detects:
        detector.preparation = statistics.fit_input(detector.preparation, recipe.size)
    detector.set_class_counts(torch.from_numpy(statistics.classes).bincount(minlength=len(train.class_map)))
    if architecture.tracker:
        window = max(stage.clip.length for stage in recipe.stages if stage.clip and stage.share != 0)
        architecture = replace(architecture, tracker=(shape := replace(architecture.tracker, window=window)))
        detector.tracker = IdentityDecoder(shape)
        if model.tracker:
            detector.tracker.inherit(model.tracker)
    config = RunConfig(
        request=request,
        seed=request.seed or 0,
        architecture=architecture,
        origin=detector.origin,
        classes=train.class_map,
        preparation=detector.preparation,
        decoding=train.decoding,
        recipe=recipe,
        fingerprint=data.fingerprint(),
    )
    summarise_run(config, overrides, model, data)
    return NewRun(config, data, detector, chooser.fetching_seconds)


def _automatic_tile(request: Request, overrides: Overrides, data: TrainingData) -> int | None:
    """For a default detector, where the largest input would not show the objects."""
    is_open = request.tile is None and not (names_model(request) or overrides.values.get("size") or request.latency)
    if is_open and request.task != "track" and advised_tile([data.train], LARGEST_WINDOWED_SIZE):
        return advised_tile([data.train], _TILE_INPUT)
    return None


def _with_known_losses(stage: Stage, detector: Detector) -> Stage:
    known = {**({} if "detector" in stage.frozen else detector.loss_weights), **({IDENTITY: 1} if stage.clip else {})}
    if unknown := [term for term in stage.losses if term not in known]:
        warn(f"Stage {stage.name} leaves out the loss {first_few(unknown)}: this model has only {', '.join(known)}.")
    if stage.drop_loss is not None and not detector.takes_drop_loss:
        warn(f"Stage {stage.name} leaves out DropLoss: only quick and RTMDet models have it.")
        stage = replace(stage, drop_loss=None)
    if not any(stage.losses.get(term, weight) for term, weight in known.items()):
        raise InputError(f"stage {stage.name} has every loss term at 0", "Leave at least one on.")
    return replace(stage, losses={term: weight for term, weight in stage.losses.items() if term in known})
