"""A split's labels as what a tracker is scored against, and a tracker's trial on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from foveal.core.classes import ANY_OBJECT, ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Split
from foveal.labels.formats.mot import PEDESTRIAN, class_ids
from foveal.labels.sequences import MotRows, VideoSequence
from foveal.media.video_sources import usable_frame_rate
from foveal.tracking.metrics import score_tracks
from foveal.tracking.tracker import Cues, Tracker
from foveal.tracking.tracks import Tracks, on_distractors

# Person on a vehicle, static person, distractor and reflection; MOT20 adds vehicles with no motor.
_DISTRACTORS = {"MOT17": (2, 7, 8, 12), "MOT20": (2, 6, 7, 8, 12)}
NewTracker: TypeAlias = Callable[[float], Tracker]
"""Takes a video's frame rate."""
_LEAST_TRACKED, _WEAK, _MOST_WEAK = 0.01, 0.05, 100


@dataclass(frozen=True, eq=False)
class Truth:
    """One sequence's N labelled boxes."""

    sequence: VideoSequence
    images: Ints
    """The split's images that show it, in order."""
    frames: Ints
    """Their frame numbers."""
    labelled: Tracks
    counted: Bools
    """(N,) the boxes to find."""
    distracting: Bools
    """(N,) the boxes that excuse a result on them."""

    def pair(self, found: Tracks, as_one_class: bool = False) -> tuple[Tracks, Tracks]:
        """The true and the found tracks that are scored. A split may hold only some frames of a sequence."""
        shown = np.isin(found.frames, self.frames) | (found.frames > self.sequence.length)
        found = found.only(shown)
        found = found.only(~on_distractors(found, self.labelled, self.distracting))
        true = self.labelled.only(self.counted & np.isin(self.labelled.frames, self.frames))
        return (true.as_one_class(), found.as_one_class()) if as_one_class else (true, found)


def has_tracks(split: Split) -> bool:
    return bool(split.sequences) and split.track_ids is not None


def truths_of(split: Split, crowds_as_objects: bool) -> Iterator[Truth]:
    """Of each sequence that has frames in a split with tracks."""
    assert split.frames is not None
    assert split.track_ids is not None
    owners = split.owners
    for index, sequence in enumerate(split.sequences):
        if not len(images := np.flatnonzero(split.sequence_indices == index)):
            continue
        if sequence.rows is not None:
            parts = _by_mot_rules(sequence, sequence.rows, split.class_map, crowds_as_objects)
        else:
            labelled = Tracks(split.frames[owners], split.track_ids, split.boxes.astype(float), split.classes)
            own = np.isin(owners, images)
            ignored = (split.crowd | (split.track_ids < 0))[own]
            parts = labelled.only(own), ~ignored, ignored
        yield Truth(sequence, images, split.frames[images], *parts)


def _by_mot_rules(
    sequence: VideoSequence, rows: MotRows, classes: ClassMap, crowds_as_objects: bool
) -> tuple[Tracks, Bools, Bools]:
    """Boxes stay as the file has them, not clipped to the image, and a row flagged 0 excuses nothing by itself."""
    keys, owners = np.unique(class_ids(rows), return_inverse=True)
    own = ClassMap.numbered(sequence.class_names[key] for key in keys.tolist())
    indices = own.indices_in(classes)[owners] if len(classes) > 1 else np.zeros_like(owners)
    labelled = Tracks(rows.frames, rows.track_ids, rows.boxes, indices)
    counted = (indices >= 0) & (rows.track_ids >= 0)
    if sequence.benchmark is None:
        return labelled, counted & ((rows.confidences != 0) | crowds_as_objects), rows.track_ids < 0
    counted &= (rows.classes == PEDESTRIAN) & (rows.confidences != 0)
    return labelled, counted, np.isin(rows.classes, _DISTRACTORS[sequence.benchmark])


def apart_for_tracking(objects: Instances) -> tuple[Instances, Instances]:
    """All the objects, without embeddings, and those that a tracker might use. A whole video's must fit in memory."""
    least = np.where(np.arange(len(objects)) < _MOST_WEAK, _LEAST_TRACKED, _WEAK)
    return objects.replace(embeddings=None), objects[objects.confidence >= least].boxes_only()


@dataclass(frozen=True)
class Detected:
    """A split with the objects that were found in each of its images, on which to try trackers."""

    split: Split
    found: Sequence[Instances]
    crowds_as_objects: bool
    has_frames: bool = True
    kept_cues: dict[int, Cues] | None = None
    """Where many trackers are tried, a place for the cues of each image, so that it is read only once."""

    def trial(self, new_tracker: NewTracker, as_one_class: bool = False) -> dict[str, Any]:
        truths = list(truths_of(self.split, self.crowds_as_objects))
        tracks = [self._tracked(new_tracker(usable_frame_rate(one.sequence.frame_rate)), one) for one in truths]
        return score_sequences(truths, tracks, self.split.class_map, as_one_class)

    def _tracked(self, tracker: Tracker, truth: Truth) -> Tracks:
        images, parts = dict(zip(truth.frames.tolist(), truth.images.tolist(), strict=True)), []
        for frame in range(min(images), max(images) + 1):
            if (image := images.get(frame)) is None:
                objects = tracker.update(Instances.empty())
            else:
                objects = tracker.follow(self.found[image], self._cues(tracker, image))
            parts.append(Tracks(np.full(len(objects), frame), objects.tracks, objects.boxes, objects.classes))
        return Tracks.joined(parts)

    def _cues(self, tracker: Tracker, image: int) -> Cues:
        kept = {} if self.kept_cues is None else self.kept_cues
        if self.has_frames and image not in kept:
            kept[image] = tracker.cues(self.found[image], self.split.image(image))
        return kept.get(image, Cues())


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
