"""Turns a request into a run's settings."""

import time
from typing import NamedTuple

import torch
from msgspec.structs import replace

from foveal.api.training import choices
from foveal.api.training.announcing import announce_run
from foveal.api.training.config import RunConfig
from foveal.api.training.data import TrainingData
from foveal.api.training.request import Request
from foveal.api.training.start import Start, choose_start, custom_start
from foveal.api.training.task import TaskChoice
from foveal.api.training.wishes import Wishes, read_wishes
from foveal.core.errors import InputError, first_few
from foveal.core.messages import note, warn
from foveal.data.dataset import Split
from foveal.engine.editing import edit
from foveal.engine.recipe import Recipe, Stage
from foveal.engine.recipes import built_in
from foveal.models.catalogue import family_of
from foveal.models.detector import Detector
from foveal.models.quick.network import QUICK
from foveal.models.storage import CUSTOM


class Resolved(NamedTuple):
    config: RunConfig
    detector: Detector
    fetching_seconds: float
    """Time spent getting the starting weights, which a time budget leaves out."""


def resolve(
    request: Request, data: TrainingData, device: torch.device, rank_count: int, custom: Detector | None
) -> Resolved:
    request, wishes = read_wishes(request)
    train, seed = data.train, request.seed or 0
    task = TaskChoice(request.task, train, request.data)
    started = time.monotonic()
    torch.manual_seed(seed)
    if custom is not None:
        start = custom_start(custom, request, train.class_map, task)
    else:
        start = choose_start(
            request,
            wishes.model_options,
            train.class_map,
            task,
            device,
            lambda: choices.quick_model(train, wishes.applied_to(built_in(wishes.base or "quick", "")), device),
        )
    fetching_seconds = time.monotonic() - started
    recipe = _fit_recipe(wishes, start, train, device, rank_count)
    task.require_masks_to_paste(recipe)
    task.announce(start.architecture)
    detector = start.detector
    counts = torch.from_numpy(train.classes[~train.crowd]).bincount(minlength=len(train.class_map))
    detector.note_class_counts(counts)
    config = RunConfig(
        request=request,
        seed=seed,
        architecture=start.architecture,
        origin=detector.origin,
        classes=train.class_map,
        preparation=detector.preparation,
        decoding=train.decoding,
        recipe=recipe,
        fingerprint=data.fingerprint(),
    )
    announce_run(config, detector, data)
    return Resolved(config, detector, fetching_seconds)


def _fit_recipe(wishes: Wishes, start: Start, train: Split, device: torch.device, rank_count: int) -> Recipe:
    """The recipe with its length, size, batch, rate and stages settled. Also gives the detector its input size."""
    detector = start.detector
    family = None if start.architecture.name == CUSTOM else family_of(start.architecture.name)
    name, model_size = (family.recipe, family.size_of(start.architecture)) if family else ("quick", "")
    base = built_in(wishes.base or name, model_size)
    if detector.origin.source == "random":
        base = replace(base, stages=tuple(replace(stage, frozen=()) for stage in base.stages))
    if wishes.adds_augmentation:
        base = edit(base, {"augment.plain_views": False}, "")
    recipe = wishes.applied_to(base)
    if recipe.size is None:
        is_new_quick = family is QUICK and not start.is_trained
        size = choices.quick_size(train, device) if is_new_quick else choices.own_size(detector.preparation)
        recipe = replace(recipe, size=size)
    assert recipe.size is not None
    detector.preparation = choices.fit_input(detector.preparation, train, recipe.size)
    if not recipe.epochs and not recipe.seconds:
        recipe = replace(recipe, epochs=choices.default_epochs(recipe, train, start.is_trained))
        note(f"Training for {recipe.epochs} epochs; --epochs or --time sets another length.")
    samples = choices.expected_samples(recipe, train, device)
    batch = recipe.batch if wishes.sets("batch") else max(rank_count, choices.default_batch(recipe, samples, device))
    if batch > len(train):
        note(f"The batch is {len(train)}, as there are no more training images than that.")
    recipe = replace(recipe, batch=min(batch, len(train)))
    if base.name == "quick" and not wishes.sets("stages"):
        # What the user set is applied last, so that it wins over what is fitted.
        fitted = choices.fit_quick_stages(replace(recipe, stages=base.stages), detector, train, device)
        fitted = wishes.applied_to(fitted)
        recipe = replace(recipe, stages=fitted.stages, optimizer=fitted.optimizer)
    optimizer = recipe.optimizer
    if not wishes.sets("optimizer.nominal_batch", "optimizer.scaled"):
        optimizer = choices.short_run_optimizer(recipe, samples)
    if start.is_trained:
        optimizer = replace(optimizer, rate=optimizer.rate * optimizer.finetune_rate, finetune_rate=1.0)
    stages = tuple(_with_known_losses(stage, detector) for stage in recipe.stages)
    return replace(recipe, optimizer=optimizer, stages=stages)


def _with_known_losses(stage: Stage, detector: Detector) -> Stage:
    known = detector.loss_weights
    if unknown := [term for term in stage.losses if term not in known]:
        warn(f"Stage {stage.name} leaves out the loss {first_few(unknown)}: this model has only {', '.join(known)}.")
    if not any(stage.losses.get(term, weight) for term, weight in known.items()):
        raise InputError(f"stage {stage.name} has every loss term at 0", "Leave at least one on.")
    return replace(stage, losses={term: weight for term, weight in stage.losses.items() if term in known})
