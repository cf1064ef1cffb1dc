"""Turns a request into the settings and the first weights of a new run."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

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
from foveal.training.recipe import Recipe, Stage
from foveal.training.sampling import require_sources
from foveal.training.starting_point import Setting, StartingPoint
from foveal.training.statistics import DataStatistics
from foveal.training.summary import summarise_run

_TILE_INPUT = 640
_MOST_OVERHEAD = 0.15
"""The share of a time budget that starting up and getting weights may use. A download must not leave it nothing."""
AddTracker = Callable[[StartingPoint, Overrides, TrainingData], StartingPoint]


@dataclass
class NewRun:
    """Until it is configured, a teacher may add to its data and take some of its time."""

    request: Request
    overrides: Overrides
    data: TrainingData
    custom: Detector | None
    device: torch.device
    ranks: int
    add_tracker: AddTracker
    started: float = field(default_factory=time.monotonic)
    """The monotonic time from which its budget counts. Getting the starting weights moves it on."""
    startup: float = 0.0
    """The seconds that the command took to start."""

    def __post_init__(self) -> None:
        require_recall_classes(self.request.recall or {}, self.data.val)
        self._weights = self.request.weights
        self._model: StartingPoint | None = None

    @property
    def takes_any_model(self) -> bool:
        """Whether the user has asked for nothing that bears on the choice of model."""
        request = self.request
        wishes = (self.custom, request.backbone, request.weights, request.recipe, request.set, request.size)
        return not (request.model or request.latency) and all(wish is None for wish in wishes)

    @property
    def model(self) -> StartingPoint:
        """It is chosen and built when it is first asked for."""
        self._model = self._model or self._choose()
        return self._model

    def add_taught(self, folder: RunFolder) -> None:
        self.data = self.data.with_taught(folder, self.request)
        self._model = self._model and dataclasses.replace(self._model, setting=self._setting())

    def shorten(self, seconds: float) -> None:
        """To so many from now."""
        self.overrides, self.started = Overrides.read(replace(self.request, time=seconds)), time.monotonic()

    def start_from(self, run: Path) -> None:
        """In place of the default model, that of another run, with its tiles."""
        self._weights, card = str(run), stored_card(str(run))
        if card and card.tile and not self.request.tile:
            self.request, self.data = replace(self.request, tile=card.tile), self.data.in_tiles(card.tile)

    def recipe(self) -> Recipe:
        """The plan for the data and the time as they are now."""
        model, data = self.model, self.data
        recipe = model.plan(self.overrides, self.request.latency)
        recipe = replace(recipe, stages=tuple(_with_known_losses(stage, model.detector) for stage in recipe.stages))
        require_sources(recipe, {name: len(split) for name, split in data.sources.items()}, self.ranks)
        pastings = (augment.copy_paste for stage in recipe.stages for augment in stage.augments)
        if any(pasting and pasting.probability for pasting in pastings):
            require_objects_to_paste(data.train, str(self.request.source))
        return recipe

    def configure(self) -> RunConfig:
        """Also fits the model's detector to the data."""
        model, recipe, train = self.model, self.recipe(), self.data.train
        detector, architecture, statistics = model.detector, model.architecture, model.setting.data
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
            request=self.request,
            seed=self.request.seed or 0,
            architecture=architecture,
            origin=detector.origin,
            classes=train.class_map,
            preparation=detector.preparation,
            decoding=train.decoding,
            recipe=recipe,
            fingerprint=self.data.fingerprint(),
        )
        summarise_run(config, self.overrides, model, self.data)
        return config

    def _counted(self, overhead: float) -> float:
        return min(overhead, _MOST_OVERHEAD * (self.request.time or 0))

    def _setting(self) -> Setting:
        statistics = DataStatistics.of(self.data.train, self.request.tile)
        return Setting(statistics, self.device, self.ranks, self._counted(self.startup))

    def _choose(self) -> StartingPoint:
        request = replace(self.request, weights=self._weights)
        if self.custom is None and (tile := _automatic_tile(request, self.overrides, self.data)):
            note(f"The objects are too small to see in whole images, so they are cut up as by --tile {tile}.")
            self.request, self.data = replace(self.request, tile=tile), self.data.in_tiles(tile)
        chooser = ModelChooser(replace(request, tile=self.request.tile), self.overrides, self.data, self._setting())
        model = chooser.choose(self.custom)
        self.started += chooser.fetching_seconds - self._counted(self.startup + chooser.fetching_seconds)
        if request.recall and not model.architecture.detects:
            raise InputError("--recall fits a detector's threshold, and this run trains no detector", "Leave it out.")
        if request.task == "track" or not model.architecture.detects:
            return self.add_tracker(model, self.overrides, self.data)
        if any(key.startswith("tracker.") for key in request.set or ()):
            raise InputError("--set tracker changes a tracker, and this run trains none", "Pass --task track.")
        if model.tracker:
            note("The starting model's tracker is left out. --task track would keep it.")
        return model


def read_new_data(request: Request) -> TrainingData:
    """With the hold-out of the starting weights, where they were validated on one."""
    if request.data is None:
        raise InputError("there is no data to train on", "Name its folder: foveal train DATA --out RUN.")
    card = stored_card(request.weights)
    return read_training_data(request, val=card.validated_on if card else {})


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
