"""Which model a run starts from, and with which weights."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY, Architecture, Origin, TrackerShape
from foveal.core.errors import InputError, first_few, suggest
from foveal.core.messages import note, warn
from foveal.geometry import GEOMETRIES
from foveal.models.catalogue import build_detector, families_for, family_of, name_architecture
from foveal.models.detector import Detector
from foveal.models.download import DownloadError
from foveal.models.family import FineTuning
from foveal.models.opening import is_hub_model, open_model, stored_card
from foveal.models.storage import CUSTOM
from foveal.models.weights import require_fit, transfer_weights
from foveal.training.data import TrainingData
from foveal.training.default_model import LIGHT, DefaultModel
from foveal.training.options import NONE, Request
from foveal.training.overrides import Overrides, names_model
from foveal.training.planner import size_to_see
from foveal.training.starting_point import Setting, StartingPoint

_GPU_DEFAULT = "dfine-s"
_TRACK = "track"
_SOME_TRACKER = TrackerShape("small", 0, 0, 0)
"""Has the candidates for a default model planned with a tracking recipe, before the run's own tracker is chosen."""


def inheriting(request: Request, overrides: Overrides) -> Request:
    """With what it leaves open taken from its recipe, from the run that is its recipe, and from its weights."""
    if request.task not in (tasks := (None, *(geometry.task for geometry in GEOMETRIES), _TRACK)):
        raise InputError(f"--task cannot be {request.task!r}", suggest(str(request.task), filter(None, tasks)))
    inherited: dict[str, Any] = {}
    if earlier := overrides.earlier:
        asked, built = earlier.request, earlier.architecture
        inherited = {"seed": earlier.seed, "tile": asked.tile, "task": _TRACK if built.tracker else None}
        inherited["recall"] = asked.recall
        if not names_model(request):
            is_loaded = (request.weights or asked.weights) not in (None, NONE) or is_hub_model(asked.model)
            inherited |= {"model": asked.model} if is_loaded else {"model": built.name, "backbone": built.backbone}
            inherited |= {"weights": asked.weights, "task": asked.task or inherited["task"]}
    elif overrides.base == BOXES_ONLY and not request.weights:
        inherited = {"model": BOXES_ONLY}
    request = replace(request, **{name: value for name, value in inherited.items() if getattr(request, name) is None})
    card = request.tile is None and request.task != _TRACK and stored_card(request.weights)
    return replace(request, tile=card.tile) if card else request


@dataclass
class ModelChooser:
    request: Request
    overrides: Overrides
    data: TrainingData
    setting: Setting
    fetching_seconds: float = 0.0
    """Time spent getting starting weights, which a time budget leaves out."""

    def choose(self, custom: Detector | None) -> StartingPoint:
        request, missing = self.request, self.data.without_images()
        if custom is not None:
            model = self._fetched(self._custom, custom)
        elif missing is self.data.train and not names_model(request):
            first = missing.path(0)
            note(f"The frames are missing, such as {first}, so only a tracker is trained. --images DIR names them.")
            model = self._fetched(self._new, name_architecture(BOXES_ONLY))
        else:
            model = self._fetched(self._named) if names_model(request) or request.backbone else self._default()
        if missing is not None and model.architecture.detects:
            cause = f"most of its frames are missing, and {model.architecture.name} needs them"
            remedy = (
                f"Restore them, name their folder with --images, or train from the boxes with --model {BOXES_ONLY}."
            )
            raise InputError(cause, remedy, request.source if missing is self.data.train else request.val)
        if request.tile and not model.architecture.detects:
            raise InputError(f"{BOXES_ONLY} sees no images, and so no tiles", "Leave --tile out.")
        return model

    def _named(self) -> StartingPoint:
        name, backbone, weights = self.request.model, self.request.backbone, self.request.weights
        if name and is_hub_model(name):
            if weights or backbone:
                raise InputError(f"{name} brings its own weights", "Leave out --weights and --backbone.")
            return self._trained(name, None)
        architecture = name_architecture(name or "quick", backbone)
        if weights and weights != NONE:
            return self._trained(weights, architecture if name or backbone else None)
        return self._new(architecture)

    def _default(self) -> StartingPoint:
        if self.setting.device.type == "cuda" and self.request.weights != NONE:
            try:
                return self._fetched(self._new, name_architecture(_GPU_DEFAULT))
            except DownloadError as error:
                warn(f"{_GPU_DEFAULT} cannot be had, so a quick model is trained instead: {error.cause}.")

        def build(name: str) -> StartingPoint:
            model = self._fetched(self._new, name_architecture(name))
            tracker = _SOME_TRACKER if self.request.task == _TRACK else None
            return dataclasses.replace(model, architecture=replace(model.architecture, tracker=tracker))

        return DefaultModel(self.request, self.overrides, self.data.train, self.setting.data, build).choose()

    def _fetched(self, build: Callable[..., StartingPoint], *arguments: Any) -> StartingPoint:
        """Its random weights are the same whichever models were tried before it."""
        started = time.monotonic()
        torch.manual_seed(self.request.seed or 0)
        try:
            return build(*arguments)
        finally:
            self.fetching_seconds += time.monotonic() - started

    def _custom(self, detector: Detector) -> StartingPoint:
        classes, name = self.data.train.class_map, type(detector).__name__
        if self.request.backbone or self.request.weights:
            raise InputError("a detector of your own is trained as it is", "Leave out backbone and weights.")
        if type(detector).decode is Detector.decode and type(detector).candidates is Detector.candidates:
            raise InputError(f"{name} cannot give objects", "Define `candidates`, or else `decode`.")
        if detector.class_count != len(classes):
            cause = f"the detector has {detector.class_count} classes, but the data has {len(classes)}"
            raise InputError(cause, f"Build it with class_count={len(classes)}.")
        tracker, detector.tracker = detector.tracker, None
        architecture = self._with_heads(Architecture(CUSTOM, options={"class": name}), (detector.geometries[-1].task,))
        return StartingPoint(detector, architecture, self.setting, tracker=tracker)

    def _new(self, architecture: Architecture) -> StartingPoint:
        family, pretrained = family_of(architecture.name), self.request.weights != NONE
        architecture = self._with_heads(architecture, family.tasks)
        published = family.published.get(family.size_of(architecture))
        if published and pretrained and not architecture.backbone and not family.start:
            try:
                return self._trained(published.source, architecture)
            except DownloadError as error:
                remedy = (
                    "Pass --weights FOLDER with a copy of them, --backbone resnet18.a1_in1k for a pretrained backbone, "
                    f"--weights none for random weights, or --model {LIGHT}."
                )
                raise DownloadError(error.cause, remedy) from error
        if pretrained and self._needs_fine_levels(architecture):
            architecture = _with_options(architecture, {"fine": True})
        architecture = _with_options(architecture, self.overrides.model)
        classes = self.data.train.class_map
        detector = build_detector(architecture, len(classes), pretrained)
        if pretrained and family.start:
            family.start(detector, classes.names)
        return StartingPoint(detector, architecture, self.setting)

    def _needs_fine_levels(self, architecture: Architecture) -> bool:
        rules, data = family_of(architecture.name).rules, self.setting.data
        if architecture.name not in rules.fine_models or self.request.task == _TRACK:
            return False
        if self.overrides.earlier and self.overrides.earlier.architecture.name == architecture.name:
            return bool(self.overrides.earlier.architecture.options.get("fine"))
        size = self.overrides.values.get("size") or size_to_see(rules, data, self.setting.device.type == "cpu")
        return data.has_only_small_objects(size)

    def _trained(self, source: str, named: Architecture | None) -> StartingPoint:
        (trained, card), classes = open_model(source), self.data.train.class_map
        tracker, trained.tracker = trained.tracker, None
        architecture = stored = replace(card.architecture, tracker=None)
        if named and (named.name, named.backbone or stored.backbone) != (stored.name, stored.backbone):
            architecture = named.for_task(stored.task, card.classes)
        architecture = _with_options(architecture, self.overrides.model)
        if architecture != stored:
            require_fit(build_detector(architecture, len(card.classes)).state_dict(), trained.state_dict(), source)
        architecture = _with_options(architecture, trained.fixed_options())
        architecture = self._with_heads(architecture, family_of(architecture.name).tasks)
        tuning = FineTuning()
        if self.request.task != _TRACK:
            tuning = family_of(architecture.name).fine_tuning(architecture, self.setting.device.type == "cpu")
        architecture = replace(architecture, options={**tuning.options, **architecture.options})
        detector = build_detector(architecture, len(classes))
        kept = transfer_weights(trained, card.classes, detector, classes)
        detector.preparation = card.preparation
        if card.origin == Origin():
            detector.origin = Origin("an earlier Foveal model, trained from random weights")
        if architecture.detects:
            known = f"keeps what it knows of {first_few(kept)}" if kept else "starts afresh, as no class name matches"
            new = (geometry for geometry in architecture.geometries if geometry not in stored.geometries)
            note(f"The class head {known}." + "".join(f" The {geometry.noun} head is new." for geometry in new))
        return StartingPoint(
            detector, architecture, self.setting, True, len(kept) == len(classes), tracker, tuning.rules
        )

    def _with_heads(self, architecture: Architecture, tasks: tuple[str, ...]) -> Architecture:
        """For the task that is asked for, or else for the last of the model's `tasks` that the labels can teach."""
        name, labelled = architecture.name, [geometry.task for geometry in self.data.train.geometries]
        classes = self.data.train.class_map
        task = self.request.task or next((task for task in reversed(labelled) if task in tasks), tasks[0])
        if task == _TRACK and {_TRACK, GEOMETRIES[0].task} & set(tasks):
            return architecture.for_task(task, classes)
        geometry = next((geometry for geometry in GEOMETRIES[1:] if geometry.task == task), None)
        if task not in tasks:
            if geometry and _TRACK not in tasks:
                raise InputError(f"{name} has no {geometry.noun} head", families_for(task))
            cause = f"{name} {'only' if _TRACK in tasks else 'always'} {tasks[0]}s"
            raise InputError(cause, f"Leave --task out. {families_for(GEOMETRIES[0].task)}")
        if geometry and task not in labelled:
            cause = f"its training labels are boxes, with no {geometry.plural}"
            raise InputError(cause, f"Label {geometry.plural}, or train a detector.", self.request.source)
        return architecture.for_task(task, classes)


def _with_options(architecture: Architecture, options: Mapping[str, Any]) -> Architecture:
    return replace(architecture, options={**architecture.options, **options})
