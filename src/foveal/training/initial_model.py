"""The detector that a run starts from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY, Architecture, Origin
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few
from foveal.core.messages import note, warn
from foveal.models.catalogue import build_detector, family_of, name_architecture
from foveal.models.detector import Detector
from foveal.models.download import DownloadError
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.opening import is_hub_model, open_model
from foveal.models.storage import CUSTOM
from foveal.models.transfer import transfer_weights
from foveal.models.weights import require_fit
from foveal.training.options import NONE, Request
from foveal.training.task import TaskChoice

_GPU_DEFAULT = "dfine-s"


class InitialModel(NamedTuple):
    detector: Detector
    architecture: Architecture
    is_trained: bool
    """Whether the whole detector has been trained, not only its backbone."""
    knows_classes: bool = False
    tracker: IdentityDecoder | None = None
    """The one that came with the starting weights."""


def choose_start(
    request: Request,
    options: Mapping[str, Any],
    classes: ClassMap,
    task: TaskChoice,
    device: torch.device,
    choose_quick: Callable[[], str],
) -> InitialModel:
    """`options` are the family's own settings; `choose_quick` names the model to take when nothing else decides."""
    if request.model and is_hub_model(request.model):
        if request.weights or request.backbone:
            raise InputError(f"{request.model} brings its own weights", "Leave out --weights and --backbone.")
        return _from_weights(request.model, None, options, classes, task)
    named = name_architecture(request.model or "quick", request.backbone) if request.model or request.backbone else None
    if request.weights not in (None, NONE):
        assert request.weights is not None
        return _from_weights(request.weights, named, options, classes, task)
    pretrained = request.weights != NONE
    if named is None and pretrained and device.type == "cuda":
        try:
            return _from_catalogue(name_architecture(_GPU_DEFAULT), options, classes, task, pretrained)
        except DownloadError as error:
            warn(f"{_GPU_DEFAULT} cannot be had, so a quick model is trained instead: {error.cause}.")
    return _from_catalogue(named or name_architecture(choose_quick()), options, classes, task, pretrained)


def custom_start(detector: Detector, request: Request, classes: ClassMap, task: TaskChoice) -> InitialModel:
    if request.backbone or request.weights:
        raise InputError("a detector of your own is trained as it is", "Leave out backbone and weights.")
    if type(detector).decode is Detector.decode and type(detector).candidates is Detector.candidates:
        raise InputError(f"{type(detector).__name__} cannot give objects", "Define `candidates`, or else `decode`.")
    if detector.class_count != len(classes):
        cause = f"the detector has {detector.class_count} classes, but the data has {len(classes)}"
        raise InputError(cause, f"Build it with class_count={len(classes)}.")
    tracker, detector.tracker = detector.tracker, None
    architecture = Architecture(CUSTOM, options={"class": type(detector).__name__})
    tasks = ("detect" if detector.mask_head is None else "segment",)
    return InitialModel(detector, task.applied_to(architecture, tasks), is_trained=False, tracker=tracker)


def _from_catalogue(
    architecture: Architecture, options: Mapping[str, Any], classes: ClassMap, task: TaskChoice, pretrained: bool
) -> InitialModel:
    family = family_of(architecture.name)
    architecture = task.applied_to(architecture, family.tasks)
    published = family.published.get(family.size_of(architecture))
    if published and pretrained and not architecture.backbone:
        try:
            return _from_weights(published.source, architecture, options, classes, task)
        except DownloadError as error:
            remedy = (
                "Pass --weights FOLDER with a copy of them, --backbone resnet18.a1_in1k for a pretrained backbone, "
                "--weights none for random weights, or --model quick-resnet18."
            )
            raise DownloadError(error.cause, remedy) from error
    architecture = replace(architecture, options=dict(options))
    return InitialModel(build_detector(architecture, len(classes), pretrained), architecture, is_trained=False)


def _from_weights(
    source: str, named: Architecture | None, options: Mapping[str, Any], classes: ClassMap, task: TaskChoice
) -> InitialModel:
    trained, card = open_model(source)
    tracker, trained.tracker = trained.tracker, None
    card = replace(card, architecture=replace(card.architecture, tracker=None))
    architecture = card.architecture
    if named and (named.name, named.backbone or architecture.backbone) != (architecture.name, architecture.backbone):
        architecture = replace(named, masks=architecture.masks)
    architecture = replace(architecture, options={**architecture.options, **options})
    if architecture != card.architecture:
        require_fit(build_detector(architecture, len(card.classes)).state_dict(), trained.state_dict(), source)
    architecture = replace(architecture, options=architecture.options | trained.fixed_options())
    architecture = task.applied_to(architecture, family_of(architecture.name).tasks)
    detector = build_detector(architecture, len(classes))
    kept = transfer_weights(trained, card.classes, detector, classes)
    detector.preparation = card.preparation
    if card.origin == Origin():
        detector.origin = Origin("an earlier Foveal model, trained from random weights")
    known = f"keeps what it knows of {first_few(kept)}" if kept else "starts afresh, as no class name matches"
    is_new = architecture.masks and not card.architecture.masks
    if architecture.name != BOXES_ONLY:
        note(f"The class head {known}.{' The mask head is new.' if is_new else ''}")
    return InitialModel(detector, architecture, True, len(kept) == len(classes), tracker)
