"""The model that a run starts from, and its plan for this data on this machine."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch

from foveal.core.card import Architecture, Origin
from foveal.core.errors import InputError
from foveal.core.messages import milliseconds
from foveal.models.backbones import FinePyramid
from foveal.models.catalogue import family_of
from foveal.models.detector import Detector
from foveal.models.devices import choose_dtype
from foveal.models.family import Rules
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.storage import CUSTOM
from foveal.training.overrides import Overrides
from foveal.training.planner import base_recipe, least_size, plan
from foveal.training.probing import Probe
from foveal.training.recipe import Recipe
from foveal.training.statistics import DataStatistics, Hardware, ModelFacts, Speed

_SMALLEST_SIZE = 128


class TooSlow(InputError):
    """A model cannot keep to `--latency`."""


@dataclass(frozen=True)
class Setting:
    """Where a model is to be trained."""

    data: DataStatistics
    device: torch.device
    ranks: int = 1
    spent: float = 0.0
    """The seconds of a time budget that are gone before the run is planned."""


@dataclass(frozen=True)
class StartingPoint:
    detector: Detector
    architecture: Architecture
    setting: Setting
    is_trained: bool = False
    """Whether the whole detector has been trained, not only its backbone."""
    knows_classes: bool = False
    tracker: IdentityDecoder | None = None
    """The one that came with the starting weights."""
    rules: Rules | None = None
    """In place of the family's."""
    _speeds: dict[int, Speed] = field(default_factory=dict, init=False)

    @property
    def facts(self) -> ModelFacts:
        architecture, tracker = self.architecture, self.architecture.tracker
        family = None if architecture.name == CUSTOM else family_of(architecture.name)
        return ModelFacts(
            rules=self.rules or (family.rules if family else Rules("quick")),
            size=tracker.size if tracker else family.size_of(architecture) if family else "",
            preparation=self.detector.preparation if architecture.detects else None,
            tracks=tracker is not None,
            shapes=architecture.geometries[1:],
            is_pretrained=self.detector.origin != Origin(),
            is_trained=self.is_trained,
            knows_classes=self.knows_classes,
            has_trained_heads=any(role.part == "pretrained" for role in self.detector.roles().values()),
            is_fine=isinstance(self.detector.backbone, FinePyramid),
        )

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.detector, self.setting.data, self.setting.device)

    def latency(self, long_side: int) -> float:
        """Seconds for an image, with all of its tiles."""
        return self.setting.data.views_to_predict * self.probe.latency(long_side)

    def speed(self, overrides: Overrides) -> Speed | None:
        """Measured only where there is a time budget to plan for."""
        facts, device = self.facts, self.setting.device
        recipe = overrides.applied_to(base_recipe(overrides, facts))
        if not recipe.seconds or facts.preparation is None:
            return None
        size = recipe.size or least_size(facts, self.setting.data, device.type == "cpu")
        if size not in self._speeds:
            caches = any(stage.views and not stage.clip for stage in recipe.stages)
            cached_as = choose_dtype(recipe.precision, device) if caches else None
            self._speeds[size] = self.probe.speed(size, cached_as, recipe.int8)
        return self._speeds[size]

    def plan(self, overrides: Overrides, latency: float | None) -> Recipe:
        """The input shrinks, unless the user has fixed it, until prediction is measured to keep to the `latency`."""
        setting = self.setting
        hardware = Hardware(setting.device.type == "cpu", setting.ranks, self.speed(overrides), spent=setting.spent)
        recipe = plan(overrides, self.facts, setting.data, hardware)
        while latency and recipe.size and (seconds := self.latency(recipe.size)) > latency:
            if recipe.size <= _SMALLEST_SIZE or overrides.values.get("size"):
                cause = f"{self.architecture.name} takes {milliseconds(seconds)} an image at {recipe.size} px here"
                remedy = "Raise --latency, or take a smaller --model or --size."
                raise TooSlow(f"{cause}, and --latency is {milliseconds(latency)}", remedy)
            smaller = min(recipe.size - 32, 32 * round(recipe.size * math.sqrt(latency / seconds) / 32))
            hardware = hardware._replace(largest_size=max(_SMALLEST_SIZE, smaller))
            recipe = plan(overrides, self.facts, setting.data, hardware)
        return recipe
