"""Which tracker a run trains, and whether its labels can teach one."""

import dataclasses

import numpy as np
import torch
from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY, Architecture, TrackerShape
from foveal.core.errors import InputError, suggest
from foveal.core.messages import note, warn
from foveal.core.settings import Count, Settings
from foveal.models.detector import Detector
from foveal.models.family import read_options
from foveal.models.motip.decoder import SIZES
from foveal.tracking.appearance import HISTOGRAM_BINS
from foveal.tracking.truth import has_tracks, require_distinct_ids, truths_of
from foveal.training.data import TrainingData
from foveal.training.overrides import Overrides
from foveal.training.starting_point import StartingPoint

_TRACKED_FORMATS = "MOT, DanceTrack or CVAT video labels"


class _Options(Settings, frozen=True):
    size: str | None = None
    words: Count | None = None


def add_tracker(model: StartingPoint, overrides: Overrides, data: TrainingData) -> StartingPoint:
    """With a tracker in its architecture, whose window is left for the recipe's clips to set."""
    options = read_options(Architecture("the tracker", options=dict(overrides.tracker)), _Options, "tracker")
    earlier, detects = model.tracker, model.architecture.detects
    size = options.size or (earlier.shape.size if earlier else "small")
    if size not in SIZES:
        raise InputError(f"there is no tracker of size {size!r}", suggest(size, SIZES))
    if not detects and not SIZES[size].has_geometry:
        raise InputError(f"the {size} tracker goes by appearance alone, and needs frames", "Take the small one.")
    _require_tracks(data, detects)
    width, fullest = _embedding_width(model.detector) if detects else 0, int(np.diff(data.train.offsets).max())
    if earlier and (earlier.shape.size, earlier.shape.looks) != (size, width):
        warn(f"The starting model's tracker is of size {earlier.shape.size}, so it is left out.")
        earlier = None
    tokens = options.words or (earlier.shape.words if earlier else max(SIZES[size].vocabulary, 2 * fullest))
    if fullest > tokens:
        warn(f"A frame has {fullest} objects, more than the tracker's {tokens} ID tokens.")
    colours = earlier.shape.colours if earlier else HISTOGRAM_BINS if detects and SIZES[size].has_geometry else 0
    architecture = replace(model.architecture, tracker=TrackerShape(size, tokens, 0, width, colours))
    return dataclasses.replace(model, architecture=architecture, tracker=earlier)


def _require_tracks(data: TrainingData, detects: bool) -> None:
    if not detects and not has_tracks(data.train):
        raise InputError(f"{BOXES_ONLY} learns from tracks, and the labels have none", f"Name {_TRACKED_FORMATS}.")
    if data.val is not None and not has_tracks(data.val):
        remedy = f"Name {_TRACKED_FORMATS} with --val, or pass --val none."
        raise InputError("the validation labels have no tracks to score a tracker on", remedy)
    if not has_tracks(data.train):
        note("The training labels have no tracks, so clips are made by panning over the stills.")
    for split in filter(has_tracks, data.splits.values()):
        for truth in truths_of(split, crowds_as_objects=False):
            require_distinct_ids(truth.labelled.only(truth.counted), truth.sequence.name)


@torch.no_grad()
def _embedding_width(detector: Detector) -> int:
    images = detector.eval().example_input()
    features = detector.backbone(images)
    outputs = detector.outputs(features, (images.shape[2], images.shape[3]))
    return detector.embed(images, features, outputs, 1.0)[0][1].shape[1]
