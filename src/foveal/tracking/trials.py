"""Runs a tracker over a split's detections, and scores it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from foveal.core.classes import ANY_OBJECT, ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.media.video_sources import usable_frame_rate
from foveal.tracking.metrics import score_tracks
from foveal.tracking.tracker import Tracker
from foveal.tracking.tracks import Tracks
from foveal.tracking.truth import Truth

NewTracker: TypeAlias = Callable[[float], Tracker]
"""Takes a video's frame rate."""
_LEAST_TRACKED, _WEAK, _MOST_WEAK = 0.01, 0.05, 100


def apart_for_tracking(objects: Instances) -> tuple[Instances, Instances]:
    """All the objects, without embeddings, and those that a tracker might use. A whole video's must fit in memory."""
    least = np.where(np.arange(len(objects)) < _MOST_WEAK, _LEAST_TRACKED, _WEAK)
    return objects.replace(embeddings=None), objects[objects.confidence >= least].boxes_only()


def trial(
    new_tracker: NewTracker,
    truths: Sequence[Truth],
    found: Sequence[Instances],
    classes: ClassMap,
    as_one_class: bool = False,
) -> dict[str, Any]:
    """`found` has the objects of each of the split's images."""
    return score_sequences(truths, [_tracked(new_tracker, truth, found) for truth in truths], classes, as_one_class)


def score_sequences(
    truths: Sequence[Truth], found: Sequence[Tracks], classes: ClassMap, as_one_class: bool
) -> dict[str, Any]:
    pairs = {truth.sequence.name: truth.pair(tracks, as_one_class) for truth, tracks in zip(truths, found, strict=True)}
    for name, (labelled, _) in pairs.items():
        require_distinct_ids(labelled, name)
    return score_tracks(pairs, (ANY_OBJECT if as_one_class and len(classes) > 1 else classes).names)


def require_distinct_ids(labelled: Tracks, sequence: str) -> None:
    if (row := labelled.first_repeat()) is not None:
        cause = f"the labels of {sequence} use a track id twice in frame {labelled.frames[row]}"
        raise InputError(cause, "Correct them.")


def _tracked(new_tracker: NewTracker, truth: Truth, found: Sequence[Instances]) -> Tracks:
    tracker = new_tracker(usable_frame_rate(truth.sequence.frame_rate))
    images, parts = dict(zip(truth.frames.tolist(), truth.images.tolist(), strict=True)), []
    for frame in range(min(images), max(images) + 1):
        objects = tracker.update(found[images[frame]] if frame in images else Instances.empty())
        parts.append(Tracks(np.full(len(objects), frame), objects.tracks, objects.boxes, objects.classes))
    return Tracks.joined(parts)
