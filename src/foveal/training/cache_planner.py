"""The planner's rules for a frozen backbone: the input's size, and which views of it there is time to cache."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from foveal.loading.subsets import FEWEST_VALIDATION_IMAGES
from foveal.training.recipe import Recipe, Source, Stage
from foveal.training.statistics import DataStatistics, Hardware, ModelFacts, round_up

CACHING_SHARE = 0.25
"""Of a stage's time, where what follows the cache is costly."""
_VIEW_OVERHEAD, _MOST_VIEW_OVERHEAD_SECONDS = 0.4, 0.05
"""Decoding, augmenting and storing a view, on top of the network's best time."""
_MOST_VIEWS, _MOST_CLIP_VIEWS, _FEWEST_POOLED = 16, 8, 16
_WINDOWED_OBJECT_PIXELS, _MOST_ENLARGEMENT, LARGEST_WINDOWED_SIZE = 18, 1.5, 960
"""Training on windows costs the same at any input size, so the input grows further, even beyond the images'."""
_LEAST_WINDOW, _WINDOW_IN_OBJECTS, _MOST_WINDOW_SHARE = 192, 1.8, 0.4
_TUNING_COST, _UNFROZEN_COST = 0.05, 4.0
"""An image's time in a step that tunes trained heads, and in one that trains the backbone, in the time of a view."""
_FEWEST_UNFROZEN_EPOCHS = 30

Choices = dict[str, Any]
"""Dotted keys of a recipe or a stage, and their values."""


def affordable_views(seconds: float, network_seconds: float, int8_gain: float | None = None) -> float:
    """In all, not for each image. INT8 speeds up only the network."""
    overhead = min(_VIEW_OVERHEAD * network_seconds, _MOST_VIEW_OVERHEAD_SECONDS)
    return seconds / (network_seconds / (int8_gain or 1) + overhead)


@dataclass(frozen=True)
class CachePlanner:
    model: ModelFacts
    data: DataStatistics
    hardware: Hardware
    chooses_window: bool
    """False where the user has."""

    def size(self, recipe: Recipe, least: int) -> int:
        """Spare time goes into a larger input."""
        model, data = self.model, self.data
        if self._may_use_windows(recipe):
            wanted = min(
                _WINDOWED_OBJECT_PIXELS / max(data.finest_class, 1e-6), _MOST_ENLARGEMENT * data.usual_long_side
            )
            return max(least, min(round_up(wanted), LARGEST_WINDOWED_SIZE))
        if model.is_trained or model.tracks or not recipe.stages[0].frozen:
            return least
        steps = pairwise(model.rules.input_sizes)
        return max([least, *(larger for size, larger in steps if self._is_worth_growing(size, larger, recipe))])

    def window(self, recipe: Recipe) -> int | None:
        if not self._may_use_windows(recipe) or recipe.size is None:
            return None
        side = max(_LEAST_WINDOW, round_up(_WINDOW_IN_OBJECTS * self.data.large_side * recipe.size))
        return side if self._share_of_input(side, recipe) <= _MOST_WINDOW_SHARE else None

    def views(self, stage: Stage, recipe: Recipe) -> Choices:
        """With none where too few epochs would share them, so that every image is drawn afresh."""
        images = self.data.images
        if not recipe.seconds:
            epochs = round((stage.share or 1) * (recipe.epochs or 0))
            views = min(_MOST_VIEWS, max(1, round(epochs / self.model.rules.caching.passes)))
            return {"views": views if epochs > 2 else None}
        affordable = self._affordable_views(stage, recipe)
        most = round(_MOST_VIEWS / self._share_of_input(self.window(recipe), recipe))
        if affordable >= most * images:
            return {"views": most}
        pool = max(min(images, _FEWEST_POOLED), recipe.batch, round(affordable))
        return {"views": math.ceil(pool / images)} | ({"pool": pool} if stage.sources == (Source(),) else {})

    def clip_views(self, stage: Stage, recipe: Recipe) -> Choices:
        """Behind a frozen detector: as many as there is time for, or else a pool of fewer frames."""
        if not (stage.clip and stage.views and recipe.seconds and self.hardware.speed) or stage.clip.pool:
            return {}
        seconds = recipe.seconds * (stage.share or 1 - sum(other.share or 0 for other in recipe.stages))
        views = affordable_views(CACHING_SHARE * seconds, self.hardware.speed_at(recipe.size).detector)
        views /= self.data.images
        # A still is detected anew for each frame of its clip.
        views, fewest = (views, stage.clip.length) if self.data.longest_video else (views / stage.clip.length, 1)
        if views >= 1:
            return {"views": min(_MOST_CLIP_VIEWS, int(views))}
        return {"views": 1, "clip.pool": min(self.data.images, max(fewest, round(views * self.data.images)))}

    def is_worth_unfreezing(self, stage: Stage, recipe: Recipe) -> bool:
        if not recipe.seconds:
            epochs = (recipe.epochs or 0) / (4 if self.hardware.is_cpu else 0.5)
        else:
            epochs = recipe.seconds / (_UNFROZEN_COST * self.hardware.speed_at(recipe.size).backbone * self.data.images)
        return (stage.share or 0) * epochs >= _FEWEST_UNFROZEN_EPOCHS

    def tuning(self, recipe: Recipe) -> Choices:
        """Trained heads take smaller steps in a run with more passes, so that they move about as far in all."""
        stage, lr = recipe.stages[0], recipe.optimizer.pretrained_lr
        if not (self.model.has_trained_heads and stage.views):
            return {}
        pool = stage.pool or stage.views * self.data.images
        if recipe.seconds:
            speed = self.hardware.speed_at(recipe.size)
            spare = self._seconds_of(stage, recipe) / pool - speed.backbone / (speed.int8_gain or 1)
            passes = max(1.0, spare / (_TUNING_COST * speed.backbone))
        else:
            passes = (recipe.epochs or 0) / stage.views
        # Views of one image are far from independent.
        repeats = passes * math.sqrt(max(1.0, pool / self.data.images))
        return {"optimizer.pretrained_rate": float(f"{lr * min(1.0, self.model.rules.caching.passes / repeats):.2g}")}

    def _is_worth_growing(self, size: int, larger: int, recipe: Recipe) -> bool:
        data, rules = self.data, self.model.rules.caching
        if larger > rules.enlargement * data.usual_long_side or data.finest_class * size >= rules.ample_pixels:
            return False
        if not recipe.seconds:
            return rules.enlargement > 1
        affordable = self._affordable_views(recipe.stages[0], replace(recipe, size=larger))
        return affordable >= rules.ample_views(data.images, data.class_count)

    def _may_use_windows(self, recipe: Recipe) -> bool:
        """They are for a CPU's time budget. A run of so many epochs sees every image whole in each."""
        is_plain = not any(stage.sizes or stage.clip for stage in recipe.stages)
        return bool(self.chooses_window and self.model.is_fine and self.hardware.is_cpu and recipe.seconds and is_plain)

    def _share_of_input(self, window: int | None, recipe: Recipe) -> float:
        assert self.model.preparation is not None and recipe.size is not None
        sides = self.data.fit_input(self.model.preparation, recipe.size).size
        return math.prod(min(1, window / side) for side in sides) if window else 1

    def _affordable_views(self, stage: Stage, recipe: Recipe) -> float:
        rules = self.model.rules.caching
        share = rules.share_with_heads if self.model.shapes else rules.share
        speed = self.hardware.speed_at(recipe.size)
        seconds = speed.backbone * self._share_of_input(self.window(recipe), recipe)
        # Ranks on a CPU share the cores that it was timed on.
        devices = 1 if self.hardware.is_cpu else self.hardware.ranks
        return devices * affordable_views(share * self._seconds_of(stage, recipe), seconds, speed.int8_gain)

    def _seconds_of(self, stage: Stage, recipe: Recipe) -> float:
        """After the least validation, which is no small part of a slow model's short run."""
        validation = FEWEST_VALIDATION_IMAGES * self.hardware.speed_at(recipe.size).detector
        return (stage.share or 1) * max(0.0, (recipe.seconds or 0) - self.hardware.spent - validation)
