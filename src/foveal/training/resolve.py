"""Turns a request into a run's settings."""

import time
from typing import NamedTuple

import torch
from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY
from foveal.core.errors import InputError
from foveal.core.messages import note
from foveal.models.detector import Detector
from foveal.tracking.training.planning import fit_tracker
from foveal.training import planner
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.fitting import fit_recipe
from foveal.training.initial_model import choose_start, custom_start
from foveal.training.options import NONE, Request
from foveal.training.overrides import read_overrides
from foveal.training.recipes import built_in
from foveal.training.summary import announce_run
from foveal.training.task import TaskChoice


class Resolved(NamedTuple):
    config: RunConfig
    detector: Detector
    fetching_seconds: float
    """Time spent getting the starting weights, which a time budget leaves out."""


def resolve(
    request: Request, data: TrainingData, device: torch.device, rank_count: int, custom: Detector | None
) -> Resolved:
    request, overrides = read_overrides(request)
    train, seed = data.train, request.seed or 0
    bare = data.without_images()
    if bare is train and not request.model and request.weights in (None, NONE):
        note(f"The frames are missing, such as {train.path(0)}, so only a tracker is trained. --images DIR names them.")
        request = replace(request, model=BOXES_ONLY)
    task = TaskChoice(request.task, train, request.data)
    quick = "motip-quick" if request.task == "track" else "quick"
    started = time.monotonic()
    torch.manual_seed(seed)
    if custom is not None:
        start = custom_start(custom, request, train.class_map, task)
    else:
        start = choose_start(
            request,
            overrides.model_options,
            train.class_map,
            task,
            device,
            lambda: planner.quick_model(train, overrides.applied_to(built_in(overrides.base or quick, "")), device),
        )
    if bare is not None and start.architecture.name != BOXES_ONLY:
        cause = f"most of its frames are missing, and {start.architecture.name} needs them"
        remedy = f"Restore them, name their folder with --images, or train from the boxes with --model {BOXES_ONLY}."
        raise InputError(cause, remedy, request.data if bare is train else request.val)
    fetching_seconds = time.monotonic() - started
    architecture = start.architecture
    if request.tile and architecture.name == BOXES_ONLY:
        raise InputError(f"{BOXES_ONLY} sees no images, and so no tiles", "Leave --tile out.")
    if request.task == "track" or architecture.name == BOXES_ONLY:
        recipe, architecture = fit_tracker(overrides, start, data, device, rank_count)
    elif any(key.startswith("tracker.") for key in request.set or ()):
        raise InputError("--set tracker changes a tracker, and this run trains none", "Pass --task track.")
    else:
        if start.tracker:
            note("The starting model's tracker is left out. --task track would keep it.")
        recipe = fit_recipe(overrides, start, train, device, rank_count)
    task.require_masks_to_paste(recipe)
    task.announce(start.architecture, data.val)
    detector = start.detector
    counts = torch.from_numpy(train.classes[~train.crowd]).bincount(minlength=len(train.class_map))
    detector.set_class_counts(counts)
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
    announce_run(config, detector, data)
    return Resolved(config, detector, fetching_seconds)
