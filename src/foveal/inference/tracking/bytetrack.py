"""ByteTrack (Zhang et al., ECCV 2022), with the refinements that `benchmarks/tracker_settings.py` bears out."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from foveal.core.arrays import Bools, Floats, Ints
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.inference.tracking.motion import Motion

USUAL_THRESHOLD = 0.6
"""The paper's, for a detector whose own is not known."""
_SURE = 0.5
_TRACK = np.dtype([("id", np.int64), ("class", np.int64), ("missed", np.int64), ("sureness", np.float64)])
"""A track has the id 0 until a second detection confirms it."""


@dataclass(frozen=True)
class Settings:
    """Sureness is a score whose odds are scaled so that the detector's threshold becomes 0.5."""

    least_sureness: float = 0.1
    starting_sureness: float = 0.6
    sure_overlap: float = 0.12
    """The least overlap times sureness at which a track takes a sure detection."""
    unsure_overlap: float = 0.35
    """The least overlap at which a track left over takes an unsure one."""
    confirming_overlap: float = 0.25
    patience: float = 1.0
    """The seconds for which a lost track is kept."""
    height_weight: float = 0.5
    """Overlap is the IoU times this power of the IoU of the heights alone (Hybrid-SORT, Yang et al., AAAI 2024)."""
    sureness_weight: float = 0.5
    """How much a change in sureness counts against a pair: who was half hidden is likely so still (Hybrid-SORT)."""
    camera_weight: float = 1.0
    """How far all tracks follow the error that most of them share. BoT-SORT (Aharon et al., 2022) has it from pixels."""
    camera_momentum: float = 0.1


class ByteTrack:
    """Gives identities to the objects of one video or camera, a frame at a time, from any detector.

    `threshold` is the score from which the detector's objects can be trusted, such as `model.card.threshold`. Less sure
    ones, down to `least_score`, carry a track on but start none. A track keeps to one class.
    """

    _settings = Settings()

    def __init__(self, threshold: float = USUAL_THRESHOLD, frame_rate: float = 30) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"a threshold of {threshold} is not between 0 and 1", "Give one that is, such as 0.5.")
        if not 0 < frame_rate < np.inf:
            raise InputError(f"{frame_rate} is not a frame rate", "Give the frames in a second, such as 30.")
        self._threshold = min(max(float(threshold), 1e-9), 1 - 1e-9)
        self._patience = max(1, self._settings.patience * frame_rate)
        self._motion, self._tracks = Motion(frame_rate), np.zeros(0, _TRACK)
        self._last_id, self._is_first_frame = 0, True

    @property
    def least_score(self) -> float:
        """The score down to which it has a use for detections."""
        least, threshold = self._settings.least_sureness, self._threshold
        return least * threshold / (least * threshold + (1 - least) * (1 - threshold))

    def update(self, objects: Instances) -> Instances:
        """Those of the next frame's objects that are on a track, with `track_ids` and smoothed boxes.

        Pass every frame, the empty ones too. After the first frame, a new object is reported from its second sighting.
        """
        usable, boxes, sureness = self._usable(objects)
        classes, tracks = objects.classes[usable], self._tracks
        self._motion.predict(lost=tracks["missed"] > 0)
        rows, columns = self._associate(boxes, classes, sureness)
        self._motion.correct(rows, boxes[columns])
        boxes[columns] = self._motion.boxes(rows)
        tracks["missed"] += 1
        tracks["missed"][rows], tracks["sureness"][rows] = 0, sureness[columns]
        self._confirm(rows[tracks["id"][rows] == 0])
        ids = np.zeros(len(usable), np.int64)
        ids[columns] = tracks["id"][rows]

        if not (kept := tracks["missed"] <= self._patience * (tracks["id"] > 0)).all():
            self._tracks = tracks[kept]
            self._motion.keep(kept)
        if (new := (ids == 0) & (sureness >= self._settings.starting_sureness)).any():
            ids[new] = self._start(boxes[new], classes[new], sureness[new])
        self._is_first_frame = False
        shown = ids.nonzero()[0]
        return objects[usable[shown]].replace(boxes=boxes[shown], track_ids=ids[shown])

    def _usable(self, objects: Instances) -> tuple[Ints, Floats, Floats]:
        """The D objects that are sure enough and have an area: their indices, boxes and sureness."""
        scores = np.ones(len(objects)) if objects.scores is None else objects.scores.astype(float).clip(0, 1)
        odds, boxes = scores * (1 - self._threshold), objects.boxes.astype(float)
        sureness = odds / (odds + self._threshold * (1 - scores))
        has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]) & np.isfinite(boxes).all(axis=1)
        usable = (has_area & (sureness >= self._settings.least_sureness)).nonzero()[0]
        return usable, boxes[usable], sureness[usable]

    def _associate(self, boxes: Floats, classes: Ints, sureness: Floats) -> tuple[Ints, Ints]:
        """Pairs of tracks and detections: confirmed with sure, the rest of those with unsure, then unconfirmed."""
        settings, tracks = self._settings, self._tracks
        confirmed, sure, alike = tracks["id"] > 0, sureness >= _SURE, tracks["class"][:, None] == classes
        steadiness = 1 - settings.sureness_weight * np.abs(tracks["sureness"][:, None] - sureness)
        weights = steadiness * (confirmed[:, None] & sure)

        def attempt(expected: Floats) -> tuple[float, Floats, Ints, Ints]:
            overlaps = _overlaps(expected, boxes, settings.height_weight) * alike
            gains = (overlaps * sureness - settings.sure_overlap) * weights
            rows, columns = _pairs(gains)
            return gains[rows, columns].sum(), overlaps, rows, columns

        total, overlaps, rows, columns = attempt(expected := self._motion.boxes())
        steady = tracks["missed"][rows] == 0
        if (offset := self._camera_offset(boxes[columns[steady]] - expected[rows[steady]])) is not None:
            shifted = attempt(expected + offset[[0, 1, 0, 1]])
            if shifted[0] > total:
                _, overlaps, rows, columns = shifted
                self._motion.shift(offset, settings.camera_momentum)

        waiting, free = confirmed.copy(), sure.copy()
        waiting[rows] = free[columns] = False
        pairs = [(rows, columns)]
        if waiting.any() and not sure.all():
            pairs.append(_pairs((overlaps - settings.unsure_overlap) * (waiting[:, None] & ~sure)))
        if free.any() and not confirmed.all():
            pairs.append(_pairs((overlaps * sureness - settings.confirming_overlap) * (~confirmed[:, None] & free)))
        rows, columns = np.concatenate(pairs, axis=1)
        return rows, columns

    def _camera_offset(self, errors: Floats) -> Floats | None:
        """(2,) the median of the centres' errors, from the (K, 4) corners'. The fewer they are, the less it counts."""
        if (count := len(errors)) < 3:
            return None
        ordered = np.sort(errors[:, :2] + errors[:, 2:], axis=0)
        offset: Floats = (ordered[count // 2] + ordered[(count - 1) // 2]) / 4
        return offset * (self._settings.camera_weight * count / (count + 2))

    def _start(self, boxes: Floats, classes: Ints, sureness: Floats) -> Ints:
        """Returns the new tracks' ids."""
        added = np.zeros(len(boxes), _TRACK)
        added["class"], added["sureness"] = classes, sureness
        rows = len(self._tracks) + np.arange(len(added))
        self._tracks = np.concatenate([self._tracks, added], dtype=_TRACK)
        self._motion.add(boxes)
        if self._is_first_frame:
            self._confirm(rows)
        ids: Ints = self._tracks["id"][rows]
        return ids

    def _confirm(self, rows: Ints) -> None:
        if len(rows):
            self._tracks["id"][rows] = self._last_id + 1 + np.arange(len(rows))
            self._last_id += len(rows)


def _overlaps(tracks: Floats, boxes: Floats, height_weight: float) -> Floats:
    """(N, D) from boxes that all have an area. Height tells how near an object is, and changes less than its width."""
    left, top, right, bottom = tracks.T[:, :, None]
    lefts, tops, rights, bottoms = boxes.T
    height, heights = bottom - top, bottoms - tops
    shared_heights = np.maximum(np.minimum(bottom, bottoms) - np.maximum(top, tops), 0)
    shared = np.maximum(np.minimum(right, rights) - np.maximum(left, lefts), 0) * shared_heights
    ious = shared / ((right - left) * height + (rights - lefts) * heights - shared)
    overlaps: Floats = ious * (shared_heights / (height + heights - shared_heights)) ** height_weight
    return overlaps


def _pairs(gains: Floats) -> tuple[Ints, Ints]:
    """The pairing with the greatest total gain, in which any row or column may stay alone."""
    rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
    useful: Bools = gains[rows, columns] > 0
    return rows[useful], columns[useful]
