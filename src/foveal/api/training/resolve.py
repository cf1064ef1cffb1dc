"""Turns a request into a run's settings, and says what was chosen."""

import re
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from foveal.api.sources import is_checkpoint
from foveal.api.training import choices
from foveal.api.training.config import RunConfig, read_config, read_settings
from foveal.api.training.data import TrainingData
from foveal.api.training.request import NONE, Request
from foveal.api.training.start import Start, choose_start, custom_start
from foveal.core.boxes import box_sides
from foveal.core.errors import InputError, first_few
from foveal.core.messages import counted, duration, note, warn
from foveal.data.dataset import Split
from foveal.engine.editing import edit, flatten
from foveal.engine.recipe import Recipe, Stage
from foveal.engine.recipes import RECIPES, built_in
from foveal.models.catalogue import family_of
from foveal.models.detector import Detector
from foveal.models.quick.network import QUICK
from foveal.models.storage import CUSTOM

_MODEL_KEY = "model."


class Resolved(NamedTuple):
    config: RunConfig
    detector: Detector
    fetching_seconds: float
    """Time spent getting the starting weights, which a time budget leaves out."""


class _Wishes(NamedTuple):
    """What the recipe file and the options say, in the order that they are applied."""

    base: str | None
    edits: list[tuple[dict[str, Any], str]]
    model_options: dict[str, Any]

    def applied_to(self, recipe: Recipe) -> Recipe:
        for changes, source in self.edits:
            recipe = edit(recipe, changes, source)
        return recipe

    @property
    def adds_augmentation(self) -> bool:
        """Whether any change is one that plain views, of which a short run has no others, would hide."""
        pattern = re.compile(r"(^|\.)augment\.(?!(flip|min_box|fill)$)")
        return any(value and pattern.search(key) for changes, _ in self.edits for key, value in changes.items())

    def sets(self, *keys: str) -> bool:
        return any(key in changes for changes, _ in self.edits for key in keys)


def resolve(
    request: Request, data: TrainingData, device: torch.device, rank_count: int, custom: Detector | None
) -> Resolved:
    request, wishes = _read_wishes(request)
    train, seed = data.train, request.seed or 0
    started = time.monotonic()
    torch.manual_seed(seed)
    if custom is not None:
        start = custom_start(custom, request, train.class_map)
    else:
        start = choose_start(
            request,
            wishes.model_options,
            train.class_map,
            device,
            lambda: choices.quick_model(train, wishes.applied_to(built_in(wishes.base or "quick", "")), device),
        )
    fetching_seconds = time.monotonic() - started
    recipe = _fit_recipe(wishes, start, train, device, rank_count)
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
    _announce(config, detector, data)
    return Resolved(config, detector, fetching_seconds)


def _read_wishes(request: Request) -> tuple[Request, _Wishes]:
    """A recipe file changes the fields that it names. A run's `config.yaml` also supplies its model and seed."""
    base, model_options = request.recipe, {}
    edits: list[tuple[dict[str, Any], str]] = []
    if request.recipe is not None and request.recipe not in RECIPES:
        path = Path(request.recipe)
        if not path.is_file():
            built_in(request.recipe, "")
        tree = read_settings(path)
        if "recipe" in tree:
            earlier = read_config(path)
            tree = earlier.plain()["recipe"]
            request = replace(request, seed=earlier.seed if request.seed is None else request.seed)
            if not request.model and request.weights in (None, NONE):
                request = _with_model_of(earlier, request)
                model_options = _model_options(earlier.request.set or {})
        base = tree.get("name") if tree.get("name") in tuple(RECIPES) else None
        edits.append((dict(flatten(tree)), str(path)))
    flags: dict[str, Any] = {name: value for name in ("size", "batch") if (value := getattr(request, name))}
    if request.epochs or request.time:
        flags |= {"epochs": request.epochs, "seconds": request.time}
    changes = request.set or {}
    if "name" in changes:
        raise InputError("--set name would only relabel the recipe", "Choose one with --recipe.")
    own = {key: value for key, value in changes.items() if not key.startswith(_MODEL_KEY)}
    return request, _Wishes(base, [*edits, (flags | own, "--set")], model_options | _model_options(changes))


def _with_model_of(earlier: RunConfig, request: Request) -> Request:
    asked, built = earlier.request, earlier.architecture
    weights = request.weights or asked.weights
    if weights not in (None, NONE) or is_checkpoint(asked.model):
        return replace(request, model=asked.model, weights=weights)
    return replace(request, model=built.name, backbone=request.backbone or built.backbone, weights=weights)


def _model_options(changes: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(_MODEL_KEY): value for key, value in changes.items() if key.startswith(_MODEL_KEY)}


def _fit_recipe(wishes: _Wishes, start: Start, train: Split, device: torch.device, rank_count: int) -> Recipe:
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


def _announce(config: RunConfig, detector: Detector, data: TrainingData) -> None:
    recipe, origin, (height, width) = config.recipe, config.origin, config.preparation.size
    parameters = sum(parameter.numel() for parameter in detector.parameters())
    weights = (
        "random weights" if origin.source == "random" else f"{origin.source} (licence: {origin.licence or 'unknown'})"
    )
    note(
        f"Model: {config.architecture.name}, {parameters / 1e6:.1f} M parameters, "
        f"input {width} x {height}, from {weights}."
    )
    length = duration(recipe.seconds) if recipe.seconds else counted(recipe.epochs or 0, "epoch")
    stages = ", then ".join(_describe(stage) for stage in recipe.stages if stage.share != 0)
    note(f"Recipe: {recipe.name} for {length}, batch {recipe.batch}: {stages}.")
    if origin.source == "random" and "backbone" in recipe.stages[0].frozen:
        warn("The backbone is frozen at random weights. Name a pretrained --backbone, or another --recipe.")
    least = max(stage.augment.min_box for stage in recipe.stages)
    train = data.train
    sides = box_sides(train.boxes).min(axis=1) * max(height, width) / train.sizes.max(axis=1)[train.owners]
    if (small := float((sides < least).mean())) > 0.05:
        warn(
            f"{small:.0%} of the objects have a side under {least:g} px at this input size, and such are not trained "
            "on. Raise --size, or pass --set augment.min_box=1."
        )


def _describe(stage: Stage) -> str:
    if "backbone" not in stage.frozen:
        return stage.name
    views = f"{counted(stage.views, 'view')} of each image" if stage.views else "too few passes to cache"
    return f"{stage.name} (backbone frozen, {views})"
