"""Turns a request into the settings and the first weights of a new run."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from msgspec.structs import replace

from foveal.core.errors import InputError, first_few
from foveal.core.messages import note, warn
from foveal.loading.augment.pasting import require_objects_to_paste
from foveal.models.detector import Detector
from foveal.models.motip.decoder import IDENTITY, IdentityDecoder
from foveal.models.opening import stored_card
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData, read_training_data
from foveal.training.initial_model import InitialModel, ModelChooser
from foveal.training.options import Request
from foveal.training.overrides import Overrides
from foveal.training.planner import plan
from foveal.training.recall import require_recall_classes
from foveal.training.recipe import Stage
from foveal.training.sampling import require_sources
from foveal.training.statistics import DataStatistics, Hardware
from foveal.training.summary import summarise_run

AddTracker = Callable[[InitialModel, Overrides, TrainingData], InitialModel]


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
) -> NewRun:
    if request.data is None:
        raise InputError("there is no data to train on", "Name its folder: foveal train DATA --out RUN.")
    card = stored_card(request.weights)
    data = read_training_data(request, val=card.validated_on if card else {})
    require_recall_classes(request.recall or {}, data.val)
    train, seed, started = data.train, request.seed or 0, time.monotonic()
    torch.manual_seed(seed)
    model = ModelChooser(request, overrides, data, device).choose(custom)
    fetching_seconds = time.monotonic() - started
    if request.recall and not model.architecture.detects:
        raise InputError("--recall fits a detector's threshold, and this run trains no detector", "Leave it out.")
    if request.task == "track" or not model.architecture.detects:
        model = add_tracker(model, overrides, data)
    elif any(key.startswith("tracker.") for key in request.set or ()):
        raise InputError("--set tracker changes a tracker, and this run trains none", "Pass --task track.")
    elif model.tracker:
        note("The starting model's tracker is left out. --task track would keep it.")

    detector, architecture, statistics = model.detector, model.architecture, DataStatistics.of(train)
    hardware = Hardware(device.type == "cpu", ranks, model.speed(overrides, statistics, device))
    recipe = plan(overrides, model.facts, statistics, hardware)
    recipe = replace(recipe, stages=tuple(_with_known_losses(stage, detector) for stage in recipe.stages))

    require_sources(recipe, {name: len(split) for name, split in data.sources.items()}, ranks)
    if any(
        augment.copy_paste and augment.copy_paste.probability for stage in recipe.stages for augment in stage.augments
    ):
        require_objects_to_paste(train, request.data)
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
        seed=seed,
        architecture=architecture,
        origin=detector.origin,
        classes=train.class_map,
        preparation=detector.preparation,
        decoding=train.decoding,
        recipe=recipe,
        fingerprint=data.fingerprint(),
    )
    summarise_run(config, overrides, model, data)
    return NewRun(config, data, detector, fetching_seconds)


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
