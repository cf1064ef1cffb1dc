"""A split's labels as what a tracker is scored against."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foveal.core.classes import ClassMap
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Split
from foveal.labels.formats.mot import PEDESTRIAN, class_ids
from foveal.labels.sequences import MotRows, VideoSequence
from foveal.tracking.tracks import Tracks, on_distractors

# Person on a vehicle, static person, distractor and reflection; MOT20 adds vehicles with no motor.
_DISTRACTORS = {"MOT17": (2, 7, 8, 12), "MOT20": (2, 6, 7, 8, 12)}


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
