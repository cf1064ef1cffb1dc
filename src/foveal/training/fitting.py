"""Fits a detector's recipe to the data, the budget and the machine."""

import torch
from msgspec.structs import replace

from foveal.core.errors import InputError, first_few
from foveal.core.messages import note, warn
from foveal.labels.dataset import Split
from foveal.models.catalogue import family_of
from foveal.models.detector import Detector
from foveal.models.quick.network import Quick
from foveal.models.storage import CUSTOM
from foveal.tracking.training.evaluation import IDENTITY
from foveal.training import planner
from foveal.training.editing import edit
from foveal.training.initial_model import InitialModel
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe, Stage
from foveal.training.recipes import built_in


def fit_recipe(
    overrides: Overrides, start: InitialModel, train: Split, device: torch.device, rank_count: int
) -> Recipe:
    """The recipe with its length, size, batch, rate and stages settled. Also gives the detector its input size."""
    detector = start.detector
    family = None if start.architecture.name == CUSTOM else family_of(start.architecture.name)
    name, model_size = (family.rules.recipe, family.size_of(start.architecture)) if family else ("quick", "")
    base = built_in(overrides.base or name, model_size)
    if detector.origin.source == "random":
        base = replace(base, stages=tuple(replace(stage, frozen=()) for stage in base.stages))
    if overrides.adds_augmentation:
        base = edit(base, {"augment.plain_views": False}, "")
    wanted = overrides.applied_to(base)
    recipe = with_input(wanted, start, train, device)
    if recipe.size and not wanted.size and _is_new_quick(start) and wanted.stages[0].frozen:
        size = planner.ample_size(recipe.size, recipe, detector, train, device)
        recipe = with_input(replace(recipe, size=size), start, train, device)
    if tracking := [stage.name for stage in recipe.stages if stage.clip]:
        raise InputError(f"stage {tracking[0]} trains a tracker", "Pass --task track, or take another recipe.")
    if not recipe.epochs and not recipe.seconds:
        recipe = replace(recipe, epochs=planner.default_epochs(recipe, train, start.is_trained))
        note(f"Training for {recipe.epochs} epochs; --epochs or --time sets another length.")
    samples = planner.expected_samples(recipe, detector, train, device)
    batch = recipe.batch if overrides.sets("batch") else max(rank_count, planner.default_batch(recipe, samples, device))
    if batch > len(train):
        note(f"The batch is {len(train)}, as there are no more training images than that.")
    recipe = replace(recipe, batch=min(batch, len(train)))
    if base.stages[0].views and not overrides.sets("stages"):
        # What the user set is applied last, so that it wins over what is fitted.
        fitted = planner.fit_quick_stages(replace(recipe, stages=base.stages), detector, train, device)
        if len(fitted.stages) < len(base.stages) and overrides.names_stage(name := base.stages[0].name):
            cause = f"this run has no stage {name}, as a backbone with random weights is not worth freezing"
            raise InputError(cause, f"Leave stages.{name} out of --set, or start from pretrained weights.")
        fitted = overrides.applied_to(fitted)
        recipe = replace(recipe, stages=fitted.stages, optimizer=fitted.optimizer)
    optimizer = recipe.optimizer
    if not overrides.sets("optimizer.nominal_batch", "optimizer.scaled"):
        optimizer = planner.short_run_optimizer(recipe, samples)
    if start.is_trained:
        optimizer = replace(optimizer, rate=optimizer.rate * optimizer.finetune_rate, finetune_rate=1.0)
    stages = tuple(with_known_losses(stage, detector) for stage in recipe.stages)
    return replace(recipe, optimizer=optimizer, stages=stages)


def with_input(recipe: Recipe, start: InitialModel, train: Split, device: torch.device) -> Recipe:
    """With its size settled, which the detector is given too."""
    detector = start.detector
    size = recipe.size or (
        planner.quick_size(train, device) if _is_new_quick(start) else planner.own_size(detector.preparation)
    )
    detector.preparation = planner.fit_input(detector.preparation, train, size)
    return replace(recipe, size=size)


def _is_new_quick(start: InitialModel) -> bool:
    return isinstance(start.detector, Quick) and not start.is_trained


def with_known_losses(stage: Stage, detector: Detector) -> Stage:
    known = {**({} if "detector" in stage.frozen else detector.loss_weights), **({IDENTITY: 1} if stage.clip else {})}
    if unknown := [term for term in stage.losses if term not in known]:
        warn(f"Stage {stage.name} leaves out the loss {first_few(unknown)}: this model has only {', '.join(known)}.")
    if stage.drop_loss is not None and not detector.takes_drop_loss:
        warn(f"Stage {stage.name} leaves out DropLoss: only quick and RTMDet models have it.")
        stage = replace(stage, drop_loss=None)
    if not any(stage.losses.get(term, weight) for term, weight in known.items()):
        raise InputError(f"stage {stage.name} has every loss term at 0", "Leave at least one on.")
    return replace(stage, losses={term: weight for term, weight in stage.losses.items() if term in known})
