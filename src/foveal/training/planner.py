"""Settles all that the user left open in a recipe, as a pure function of the model, the data and the hardware."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from foveal.core.errors import InputError
from foveal.engine.scheduler import FEWEST_UPDATES
from foveal.models.family import Rules
from foveal.training.cache_planner import CachePlanner, Choices
from foveal.training.orientation import oriented
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe, Stage
from foveal.training.recipes import built_in
from foveal.training.statistics import DataStatistics, Hardware, ModelFacts, round_up

_STEP_COST = 3.5
"""An image's time in a training step, in that of its forward pass."""
_TRACKER_STEPS = 4000
_SMALLEST_CPU_BATCH, _SMALLEST_GPU_BATCH, _WINDOW_BATCH = 4, 16, 8
_GPU_IMAGES_PER_SECOND = 150
_SEEN_IN_PLAIN_VIEWS = ("", "flip", "min_box", "fill")


def plan(overrides: Overrides, model: ModelFacts, data: DataStatistics, hardware: Hardware) -> Recipe:
    base = base_recipe(overrides, model)
    recipe = overrides.applied_to(_trimmed(base, model, overrides))
    cache = CachePlanner(model, data, hardware, chooses_window=not overrides.gives(recipe, "stages.0.window"))
    planner = _Planner(overrides, model, data, hardware, base, cache)
    _require_fitting_stages(recipe, model)
    recipe = oriented(recipe, overrides, model, data)
    recipe = replace(recipe, size=planner.size(recipe), epochs=planner.epochs(recipe))
    recipe = overrides.filled(recipe, {"batch": planner.batch(recipe)})
    recipe = replace(
        recipe, batch=min(recipe.batch, data.images), stages=tuple(map(planner.within_videos, recipe.stages))
    )
    recipe = overrides.filled(recipe, dict(planner.stages(recipe)) | planner.optimizer(recipe))
    recipe = overrides.filled(recipe, cache.tuning(recipe))
    if hardware.speed and hardware.speed.int8_gain:
        recipe = replace(recipe, int8=True)
    if not model.is_trained:
        return recipe
    optimizer = recipe.optimizer
    return replace(recipe, optimizer=replace(optimizer, lr=optimizer.lr * optimizer.finetune_lr, finetune_lr=1.0))


def base_recipe(overrides: Overrides, model: ModelFacts) -> Recipe:
    return built_in(overrides.base or (model.rules.tracking_recipe if model.tracks else model.rules.recipe), model.size)


def least_size(model: ModelFacts, data: DataStatistics, is_cpu: bool) -> int:
    """The input's long side: the model's own, or the least of its family's at which small objects can be seen."""
    assert model.preparation is not None
    has_shape = model.preparation.fit != "within"
    if (model.is_trained and has_shape) or not model.rules.input_sizes:
        # An input that has no fixed shape gets its short side.
        return round_up((max if has_shape else min)(model.preparation.size))
    return size_to_see(model.rules, data, is_cpu)


def size_to_see(rules: Rules, data: DataStatistics, is_cpu: bool) -> int:
    sizes = rules.input_sizes
    enough = next((size for size in sizes if is_cpu and data.small_side * size >= rules.least_pixels), sizes[-1])
    return min(enough, max(128, data.usual_long_side))


def _trimmed(base: Recipe, model: ModelFacts, overrides: Overrides) -> Recipe:
    """Without the stages and the freezing that the starting weights make pointless."""
    first, *later = stages = list(base.stages)
    is_named = any(key.startswith(f"stages.{first.name}.") for key in overrides.values)
    if "stages" in overrides.values:
        return base
    if later and model.tracks and model.knows_classes and not is_named:
        stages = later
    if model.is_pretrained:
        return replace(base, stages=tuple(stages))
    if later and first.views and not later[0].clip:
        if is_named:
            cause = f"this run has no stage {first.name}, as a backbone with random weights is not worth freezing"
            raise InputError(cause, f"Leave stages.{first.name} out of --set, or start from pretrained weights.")
        stages = [replace(later[0], share=None, schedule=None), *later[1:]]
        base = replace(base, optimizer=replace(base.optimizer, backbone_lr=1.0))
    return replace(base, stages=tuple(s if s.clip else replace(s, frozen=(), views=None) for s in stages))


def _require_fitting_stages(recipe: Recipe, model: ModelFacts) -> None:
    if model.tracks and not any(stage.clip and stage.share != 0 for stage in recipe.stages):
        remedy = "Take motip, motip-quick or motip-boxes, or give a stage a `clip`."
        raise InputError(f"the recipe {recipe.name} has no stage that trains a tracker", remedy)
    if (largest := model.rules.largest_size) and (recipe.size or 0) > largest:
        raise InputError(f"this model takes no input over {largest} px", "Lower --size, or cut images up with --tile.")
    for stage in recipe.stages:
        if largest and stage.sizes and max(map(max, stage.sizes.options((recipe.size or largest,) * 2))) > largest:
            raise InputError(f"stage {stage.name} has `sizes` over this model's {largest} px", "Lower them, or --size.")
        if stage.clip and not model.tracks:
            raise InputError(f"stage {stage.name} trains a tracker", "Pass --task track, or take another recipe.")
        if not stage.clip and model.preparation is None:
            raise InputError(f"stage {stage.name} trains a detector, and there is none", "Take motip-boxes's recipe.")
        if "detector" in stage.frozen and any(augment.crop for augment in stage.augments):
            cause = f"stage {stage.name} detects each frame by itself, so a crop would differ from one to the next"
            raise InputError(cause, f"Pass --set stages.{stage.name}.augment.crop=none.")


@dataclass(frozen=True)
class _Planner:
    """A rule for each part of a recipe. Each may rely on those before it."""

    overrides: Overrides
    model: ModelFacts
    data: DataStatistics
    hardware: Hardware
    base: Recipe
    cache: CachePlanner

    def size(self, recipe: Recipe) -> int | None:
        if recipe.size or self.model.preparation is None:
            return recipe.size
        size = self.cache.size(recipe, least_size(self.model, self.data, self.hardware.is_cpu))
        return min(size, self.hardware.largest_size or size)

    def epochs(self, recipe: Recipe) -> int | None:
        if recipe.epochs or recipe.seconds:
            return recipe.epochs
        if self.model.tracks:
            usual = min(200, max(1, round(_TRACKER_STEPS * recipe.batch / self.data.images)))
            return 30 if recipe.name == "motip" else usual
        if any(stage.views for stage in (*self.base.stages, *recipe.stages)):
            return min(100, max(12, round(self.model.rules.caching.samples / self.data.images)))
        return 50 if self.model.is_trained else 150

    def batch(self, recipe: Recipe) -> int:
        """Smaller than the recipe's if the run would have few updates, as far as the device stays busy."""
        smallest = _SMALLEST_CPU_BATCH if self.hardware.is_cpu else _SMALLEST_GPU_BATCH
        if self.model.tracks:
            return max(self.hardware.ranks, min(recipe.batch, smallest))
        if self.cache.window(recipe):
            return max(self.hardware.ranks, _WINDOW_BATCH)
        enough = 2 ** int(math.log2(max(1, self._samples(recipe) / FEWEST_UPDATES)))
        return int(max(self.hardware.ranks, smallest, min(recipe.batch, enough)))

    def within_videos(self, stage: Stage) -> Stage:
        """With no clip longer than the longest video, so that a tracker looks no further back than it has learnt to."""
        if not stage.clip or not (longest := self.data.longest_video):
            return stage
        if longest < 2:
            raise InputError("no training sequence has two frames", "Label longer ones.")
        return replace(stage, clip=replace(stage.clip, length=min(stage.clip.length, longest)))

    def stages(self, recipe: Recipe) -> Iterator[tuple[str, Any]]:
        cached = {stage.name for stage in self.base.stages if stage.views}
        is_after_cache = False
        for index, stage in enumerate(recipe.stages):
            choices: Choices = {}
            if stage.clip:
                choices = self.cache.clip_views(stage, recipe)
            elif stage.name in cached and self.model.is_pretrained:
                is_after_cache, is_given = True, self.overrides.gives(recipe, f"stages.{index}.views")
                choices = {} if is_given else self.cache.views(stage, recipe)
            elif is_after_cache and stage.share and not self.cache.is_worth_unfreezing(stage, recipe):
                choices = {"share": 0.0}
            if window := self.cache.window(recipe):
                choices["window"] = window
            if stage.augment.plain_views and self._adds_augmentation:
                choices["augment.plain_views"] = False
            yield from ((f"stages.{index}.{key}", value) for key, value in choices.items())

    def optimizer(self, recipe: Recipe) -> Choices:
        """Scaling the learning rate down with the batch assumes many updates. With few, it is scaled down less."""
        optimizer = recipe.optimizer
        if "rate" not in optimizer.scaled or optimizer.accumulate != 1 or "optimizer.scaled" in self.overrides.values:
            return {}
        # SGD's steps grow with the noise of a small batch, and Adam's do not.
        least = recipe.batch * (2 if optimizer.kind == "sgd" else 1)
        nominal = max(least, round(self._samples(recipe) / FEWEST_UPDATES))
        return {"optimizer.nominal_batch": min(optimizer.nominal_batch, nominal)}

    def _samples(self, recipe: Recipe) -> float:
        """Roughly how many the run will see: enough to tell a short run from a long one."""
        if not recipe.seconds:
            return (recipe.epochs or 0) * self.data.images
        if self.hardware.is_cpu and self.hardware.speed:
            return recipe.seconds / (_STEP_COST * self.hardware.speed_at(recipe.size).detector)
        return recipe.seconds * _GPU_IMAGES_PER_SECOND

    @property
    def _adds_augmentation(self) -> bool:
        """Whether the user switches one on that plain views, of which a short run has no others, would hide."""
        switched_on = (key for key, value in self.overrides.values.items() if value or value == {})
        return any(key.partition("augment.")[2] not in _SEEN_IN_PLAIN_VIEWS for key in switched_on)
