"""Settles all that the user left open in a recipe, as a pure function of the model, the data and the hardware."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from foveal.core.errors import InputError
from foveal.core.preprocessing import Preparation
from foveal.engine.scheduler import FEWEST_UPDATES
from foveal.loading.subsets import FEWEST_VALIDATION_IMAGES
from foveal.models.family import Rules
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe, Source, Stage
from foveal.training.recipes import built_in
from foveal.training.statistics import DataStatistics, Hardware, Speed, round_up

_SMALL_OBJECT_PIXELS = 12
"""The input grows until nine objects in ten are at least this wide."""
_AMPLE_OBJECT_PIXELS, _AMPLE_VIEWS = 32, 4
"""Spare time goes into a larger input, until every class's median object is this wide or views would be fewer."""
_DETECTED_OBJECT_PIXELS, _FEWEST_IMAGES, _IMAGES_PER_CLASS = 96, 60, 20
"""The same for a model that detects already, which needs only so many images."""
_WINDOWED_OBJECT_PIXELS, _MOST_ENLARGEMENT, _LARGEST_WINDOWED_SIZE = 18, 1.5, 960
"""Training on windows costs the same at any input size, so the input grows further, even beyond the images'."""
_LEAST_WINDOW, _WINDOW_IN_OBJECTS, _MOST_WINDOW_SHARE, _WINDOW_BATCH = 192, 1.8, 0.4, 8
CACHING_SHARE, _BOX_HEAD_CACHING_SHARE, _TUNING_CACHING_SHARE = 0.25, 0.45, 0.6
"""Of a stage's time. A head of boxes alone is so cheap that it would overfit fewer views, a trained one sooner."""
_VIEW_OVERHEAD, _MOST_VIEW_OVERHEAD_SECONDS = 0.4, 0.05
"""Decoding, augmenting and storing a view, on top of the network's best time."""
_MOST_VIEWS, _MOST_CLIP_VIEWS, _FEWEST_POOLED = 16, 8, 16
_TUNING_PASSES, _TUNING_COST = 13, 0.05
"""The passes over one view after which trained heads begin to overfit, and a pass's time in that of the view."""
_UNFROZEN_COST = 4.0
"""An image's time in a step that trains the backbone, in the time of a view."""
_STEP_COST = 3.5
"""An image's time in a training step, in that of its forward pass."""
_FEWEST_UNFROZEN_EPOCHS = 30
_CACHED_SAMPLES, _TUNED_SAMPLES, _TRACKER_STEPS = 16_000, 5000, 4000
_SMALLEST_CPU_BATCH, _SMALLEST_GPU_BATCH = 4, 16
_GPU_IMAGES_PER_SECOND = 150
_SEEN_IN_PLAIN_VIEWS = ("", "flip", "min_box", "fill")

_Choices = dict[str, Any]
"""Dotted keys of a recipe, and their values."""


class ModelFacts(NamedTuple):
    """What the planner knows of the model that a run starts from."""

    rules: Rules
    size: str
    """As built-in recipes take it: the family's, such as `n`, or the tracker's."""
    preparation: Preparation | None
    """None for a tracker that has no detector."""
    tracks: bool = False
    has_heads: bool = False
    """Whether it learns more than boxes."""
    is_pretrained: bool = True
    is_trained: bool = False
    """Whether the whole detector has been trained, not only its backbone."""
    knows_classes: bool = False
    is_fine: bool = False
    """Whether its levels are those for small objects."""


def plan(overrides: Overrides, model: ModelFacts, data: DataStatistics, hardware: Hardware) -> Recipe:
    base = base_recipe(overrides, model)
    planner, recipe = (
        _Planner(overrides, model, data, hardware, base),
        overrides.applied_to(_trimmed(base, model, overrides)),
    )
    _require_fitting_stages(recipe, model)
    recipe = replace(recipe, size=planner.size(recipe), epochs=planner.epochs(recipe))
    recipe = overrides.filled(recipe, {"batch": planner.batch(recipe)})
    recipe = replace(
        recipe, batch=min(recipe.batch, data.images), stages=tuple(map(planner.within_videos, recipe.stages))
    )
    recipe = overrides.filled(recipe, dict(planner.stages(recipe)) | planner.optimizer(recipe))
    recipe = overrides.filled(recipe, planner.tuning(recipe))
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
    if (model.is_trained and has_shape) or not (sizes := model.rules.input_sizes):
        # An input that has no fixed shape gets its short side.
        return round_up((max if has_shape else min)(model.preparation.size))
    if model.rules.detects_already:
        return sizes[0]
    return size_to_see(sizes, data, is_cpu)


def size_to_see(sizes: Sequence[int], data: DataStatistics, is_cpu: bool) -> int:
    enough = next((size for size in sizes if is_cpu and data.small_side * size >= _SMALL_OBJECT_PIXELS), sizes[-1])
    return min(enough, max(128, data.usual_long_side))


def affordable_views(seconds: float, network_seconds: float) -> float:
    """In all, not for each image."""
    return seconds / (network_seconds + min(_VIEW_OVERHEAD * network_seconds, _MOST_VIEW_OVERHEAD_SECONDS))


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
        if largest and stage.sizes:
            raise InputError(
                f"stage {stage.name} changes the input's size, and this model's is bounded", "Leave `sizes` out."
            )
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

    def size(self, recipe: Recipe) -> int | None:
        model, data = self.model, self.data
        if recipe.size or model.preparation is None:
            return recipe.size
        size = least = least_size(model, data, self.hardware.is_cpu)
        if self._may_use_windows(recipe):
            wanted = min(_WINDOWED_OBJECT_PIXELS / data.finest_class, _MOST_ENLARGEMENT * data.usual_long_side)
            size = max(least, min(round_up(wanted), _LARGEST_WINDOWED_SIZE))
        elif not (model.is_trained or model.tracks) and recipe.stages[0].frozen:
            steps = pairwise(model.rules.input_sizes)
            size = max([least, *(larger for below, larger in steps if self._is_worth_growing(below, larger, recipe))])
        return min(size, self.hardware.largest_size or size)

    def window(self, recipe: Recipe) -> int | None:
        if not self._may_use_windows(recipe) or recipe.size is None:
            return None
        side = max(_LEAST_WINDOW, round_up(_WINDOW_IN_OBJECTS * self.data.large_side * recipe.size))
        return side if self._share_of_input(side, recipe) <= _MOST_WINDOW_SHARE else None

    def epochs(self, recipe: Recipe) -> int | None:
        if recipe.epochs or recipe.seconds:
            return recipe.epochs
        if self.model.tracks:
            usual = min(200, max(1, round(_TRACKER_STEPS * recipe.batch / self.data.images)))
            return 30 if recipe.name == "motip" else usual
        if any(stage.views for stage in (*self.base.stages, *recipe.stages)):
            samples = _TUNED_SAMPLES if self.model.rules.detects_already else _CACHED_SAMPLES
            return min(100, max(12, round(samples / self.data.images)))
        return 50 if self.model.is_trained else 150

    def batch(self, recipe: Recipe) -> int:
        """Smaller than the recipe's if the run would have few updates, as far as the device stays busy."""
        smallest = _SMALLEST_CPU_BATCH if self.hardware.is_cpu else _SMALLEST_GPU_BATCH
        if self.model.tracks:
            return max(self.hardware.ranks, min(recipe.batch, smallest))
        if self.window(recipe):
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
            choices: _Choices = {}
            if stage.clip:
                choices = self._clip_cache(stage, recipe)
            elif stage.name in cached and self.model.is_pretrained:
                choices, is_after_cache = self._cache(stage, recipe), True
            elif is_after_cache and stage.share and self._unfrozen_epochs(stage, recipe) < _FEWEST_UNFROZEN_EPOCHS:
                choices = {"share": 0.0}
            if window := self.window(recipe):
                choices["window"] = window
            if stage.augment.plain_views and self._adds_augmentation:
                choices["augment.plain_views"] = False
            yield from ((f"stages.{index}.{key}", value) for key, value in choices.items())

    def optimizer(self, recipe: Recipe) -> _Choices:
        """Scaling the learning rate down with the batch assumes many updates. With few, it is scaled down less."""
        optimizer = recipe.optimizer
        if "rate" not in optimizer.scaled or optimizer.accumulate != 1 or "optimizer.scaled" in self.overrides.values:
            return {}
        # SGD's steps grow with the noise of a small batch, and Adam's do not.
        least = recipe.batch * (2 if optimizer.kind == "sgd" else 1)
        nominal = max(least, round(self._samples(recipe) / FEWEST_UPDATES))
        return {"optimizer.nominal_batch": min(optimizer.nominal_batch, nominal)}

    def tuning(self, recipe: Recipe) -> _Choices:
        """Trained heads take smaller steps in a run with more passes, so that they move about as far in all."""
        stage = recipe.stages[0]
        if not (self.model.rules.detects_already and stage.views):
            return {}
        views = max(1.0, (stage.pool or stage.views * self.data.images) / self.data.images)
        if recipe.seconds:
            pooled, view_seconds = stage.pool or stage.views * self.data.images, self._speed(recipe.size).backbone
            passes = max(1.0, self._seconds_of(stage, recipe) / view_seconds / pooled - 1) / _TUNING_COST
        else:
            passes = (recipe.epochs or 0) / views
        factor = min(1.0, _TUNING_PASSES / (passes * math.sqrt(views)))
        return {"optimizer.pretrained_rate": round(factor * recipe.optimizer.pretrained_lr, 4)}

    def _is_worth_growing(self, size: int, larger: int, recipe: Recipe) -> bool:
        data, views = self.data, self._affordable_views(recipe.stages[0], replace(recipe, size=larger))
        if self.model.rules.detects_already:
            images = min(2 * data.images, max(_FEWEST_IMAGES, _IMAGES_PER_CLASS * data.class_count))
            is_sharper = larger <= 2 * data.usual_long_side and data.finest_class * size < _DETECTED_OBJECT_PIXELS
            return is_sharper and (views is None or views >= images)
        is_sharper = larger <= data.usual_long_side and data.finest_class * size < _AMPLE_OBJECT_PIXELS
        return is_sharper and views is not None and views >= _AMPLE_VIEWS * data.images

    def _may_use_windows(self, recipe: Recipe) -> bool:
        """They are for a CPU's time budget. A run of so many epochs sees every image whole in each."""
        is_plain = not any(stage.sizes or stage.clip for stage in recipe.stages)
        return bool(self.model.is_fine and self.hardware.is_cpu and recipe.seconds and is_plain)

    def _share_of_input(self, window: int, recipe: Recipe) -> float:
        assert self.model.preparation is not None and recipe.size is not None
        return math.prod(
            min(1, window / side) for side in self.data.fit_input(self.model.preparation, recipe.size).size
        )

    def _cache(self, stage: Stage, recipe: Recipe) -> _Choices:
        """With no views where too few epochs would share them, so that every image is drawn afresh."""
        images, affordable = self.data.images, self._affordable_views(stage, recipe)
        if affordable is None:
            views = round((stage.share or 1) * (recipe.epochs or 0)) / 5
            if self.model.rules.detects_already:
                views = max(1, 5 * views / _TUNING_PASSES)
            return {"views": min(_MOST_VIEWS, max(1, round(views))) if views >= 0.5 else None}
        window = self.window(recipe)
        most = round(_MOST_VIEWS / (self._share_of_input(window, recipe) if window else 1))
        if affordable >= most * images or self.overrides.gives(recipe, f"stages.{recipe.stages.index(stage)}.views"):
            return {"views": most}
        pool = max(min(images, _FEWEST_POOLED), recipe.batch, round(affordable))
        return {"views": math.ceil(pool / images)} | ({"pool": pool} if stage.sources == (Source(),) else {})

    def _affordable_views(self, stage: Stage, recipe: Recipe) -> float | None:
        """None where there is no time budget."""
        if not recipe.seconds:
            return None
        window = self.window(recipe)
        seconds = self._speed(recipe.size).backbone * (self._share_of_input(window, recipe) if window else 1)
        return affordable_views(self._caching_share * self._seconds_of(stage, recipe), seconds)

    def _seconds_of(self, stage: Stage, recipe: Recipe) -> float:
        """After the least validation, which is no small part of a slow model's short run."""
        validation = FEWEST_VALIDATION_IMAGES * self._speed(recipe.size).detector
        return (stage.share or 1) * max(0.0, (recipe.seconds or 0) - validation)

    def _unfrozen_epochs(self, stage: Stage, recipe: Recipe) -> float:
        if not recipe.seconds:
            return (stage.share or 0) * (recipe.epochs or 0) / (4 if self.hardware.is_cpu else 0.5)
        epoch_seconds = _UNFROZEN_COST * self._speed(recipe.size).backbone * self.data.images
        return (stage.share or 0) * recipe.seconds / epoch_seconds

    def _clip_cache(self, stage: Stage, recipe: Recipe) -> _Choices:
        """Behind a frozen detector: as many views as there is time for, or else a pool of fewer frames."""
        if not (stage.clip and stage.views and recipe.seconds and self.hardware.speed) or stage.clip.pool:
            return {}
        seconds = recipe.seconds * (stage.share or 1 - sum(other.share or 0 for other in recipe.stages))
        views = affordable_views(CACHING_SHARE * seconds, self._speed(recipe.size).detector) / self.data.images
        # A still is detected anew for each frame of its clip.
        views, fewest = (views, stage.clip.length) if self.data.longest_video else (views / stage.clip.length, 1)
        if views >= 1:
            return {"views": min(_MOST_CLIP_VIEWS, int(views))}
        return {"views": 1, "clip.pool": min(self.data.images, max(fewest, round(views * self.data.images)))}

    def _samples(self, recipe: Recipe) -> float:
        """Roughly how many the run will see: enough to tell a short run from a long one."""
        if not recipe.seconds:
            return (recipe.epochs or 0) * self.data.images
        if self.hardware.is_cpu and self.hardware.speed:
            return recipe.seconds / (_STEP_COST * self._speed(recipe.size).detector)
        return recipe.seconds * _GPU_IMAGES_PER_SECOND

    def _speed(self, size: int | None) -> Speed:
        assert self.hardware.speed is not None and size is not None
        return self.hardware.speed.at(size)

    @property
    def _caching_share(self) -> float:
        if self.model.rules.detects_already:
            return _BOX_HEAD_CACHING_SHARE if self.model.has_heads else _TUNING_CACHING_SHARE
        return CACHING_SHARE if self.model.has_heads else _BOX_HEAD_CACHING_SHARE

    @property
    def _adds_augmentation(self) -> bool:
        """Whether the user switches one on that plain views, of which a short run has no others, would hide."""
        switched_on = (key for key, value in self.overrides.values.items() if value or value == {})
        return any(key.partition("augment.")[2] not in _SEEN_IN_PLAIN_VIEWS for key in switched_on)
