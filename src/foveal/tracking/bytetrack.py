"""ByteTrack (Zhang et al., ECCV 2022), with the refinements that `benchmarks/tracker_settings.py` bears out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.tracking.confidence import NormalisedConfidence
from foveal.tracking.motion import MEAN_OF_OPPOSITE_EDGES, Motion

USUAL_THRESHOLD = 0.6
"""The paper's, for a detector whose own is not known."""
_CAMERA_WITNESSES = 3
_LONGEST_SKIP_SECONDS = 3
_TRACK = np.dtype([("id", np.int64), ("class", np.int64), ("seen", np.int64), ("confidence", np.float64)])
"""A track has the id 0 until a second detection confirms it."""


@dataclass(frozen=True)
class Settings:
    """Model cards store these by name. A `*_sureness` is a threshold of normalised confidence."""

    least_sureness: float = 0.1
    sure_sureness: float = 0.5
    starting_sureness: float = 0.6
    sure_overlap: float = 0.12
    """The least overlap times confidence at which a track takes a high-confidence detection."""
    unsure_overlap: float = 0.35
    """The least overlap at which a track left over takes a low-confidence one."""
    confirming_overlap: float = 0.25
    patience: float = 1.0
    """The seconds for which a lost track is kept."""
    height_weight: float = 0.5
    """Overlap is the IoU times this power of the IoU of the heights alone (Hybrid-SORT, Yang et al., AAAI 2024)."""
    sureness_weight: float = 0.5
    """How much a change in confidence counts against a pair: who was half hidden is likely so still (Hybrid-SORT)."""
    camera_weight: float = 1.0
    """How far all tracks follow the error that most of them share. BoT-SORT (Aharon et al., 2022) uses pixels."""
    camera_momentum: float = 0.1


class _Detections(NamedTuple):
    """The D objects of a frame whose confidence is high enough to use, and that have an area."""

    indices: Ints
    boxes: Floats
    heights: Floats
    areas: Floats
    classes: Ints
    confidence: Floats


class ByteTrack:
    """Gives identities to the objects of one video or camera, a frame at a time, from any detector.

    `threshold` is the score from which a detection can be trusted, or `model.card.thresholds`. Those that
    score less, down to `least_score`, carry a track on but start none. A track keeps to one class.
    """

    _settings = Settings()

    def __init__(self, threshold: float | Thresholds = USUAL_THRESHOLD, frame_rate: float = 30) -> None:
        self._confidence = NormalisedConfidence(threshold)
        if not 0 < frame_rate < np.inf:
            raise InputError(f"{frame_rate} is not a frame rate", "Give the frames in a second, such as 30.")
        self._frame_rate = frame_rate
        self._motion, self._tracks = Motion(frame_rate), np.zeros(0, _TRACK)
        self._frame = self._last_id = 0
        self._skipped = 0  # Frames, since the last update.

    @property
    def least_score(self) -> float:
        """The score down to which it has a use for detections."""
        return self._confidence.score_at(self._settings.least_sureness)

    def update(self, objects: Instances) -> Instances:
        """Those of the next frame's objects that are on a track, with `track_ids` and smoothed boxes.

        Pass every frame, the empty ones too. After the first frame, a new object is reported from its second detection.
        """
        self._frame += 1
        found, tracks = self._usable(objects), self._tracks
        rows, columns = self._associate(found)
        boxes, ids = found.boxes, np.zeros(len(found.indices), np.int64)
        boxes[columns] = self._motion.correct(rows, boxes.take(columns, axis=0), found.areas[columns])
        tracks["seen"][rows], tracks["confidence"][rows] = self._frame, found.confidence[columns]
        ids[columns] = tracks["id"][rows]
        if len(rows) < len(tracks):
            self._lose_unseen()
        if len(new := _where((ids == 0) & (found.confidence >= self._settings.starting_sureness))):
            ids[new] = self._start(found, new)
        self._skipped = 0
        shown = _where(ids)
        kept = found.indices[shown]
        # One record is built, where indexing and replacing would build two: that is a tenth of an update's time.
        fields: dict[str, Any] = {
            name: value[kept] if isinstance(value, np.ndarray) else value for name, value in vars(objects).items()
        }
        fields.update(boxes=boxes.take(shown, axis=0), track_ids=ids[shown])
        return Instances(**fields)

    def skip(self, frames: int) -> None:
        """Let the time of this many dropped frames pass. Tracks move on, and do not count as missed in them."""
        if frames <= 0:
            return
        self._frame, self._skipped = self._frame + frames, self._skipped + frames
        self._motion.skip(frames)
        if self._skipped > _LONGEST_SKIP_SECONDS * self._frame_rate:
            self._tracks["id"] = 0  # They could be anywhere by now, and without an id they are not waited for.
            self._lose_unseen()

    def _usable(self, objects: Instances) -> _Detections:
        confidence, boxes = self._confidence.of(objects), objects.boxes.astype(float)
        if not math.isfinite(np.abs(boxes).sum()):
            boxes[~np.isfinite(boxes).all(axis=1)] = 0
        heights = boxes[:, 3] - boxes[:, 1]
        areas = (boxes[:, 2] - boxes[:, 0]) * heights
        rows = _where((confidence >= self._settings.least_sureness) & (np.minimum(heights, areas) > 0))
        classes = objects.classes[rows]
        return _Detections(rows, boxes.take(rows, axis=0), heights[rows], areas[rows], classes, confidence[rows])

    def _associate(self, found: _Detections) -> tuple[Ints, Ints]:
        """Confirmed tracks take high-confidence detections, then low-confidence ones; unconfirmed tracks go last."""
        settings, tracks, expected = self._settings, self._tracks, self._motion.predict()
        if not (len(tracks) and len(found.indices)):
            return found.indices[:0], found.indices[:0]
        confirmed, high = tracks["id"] > 0, found.confidence >= settings.sure_sureness
        overlaps, rows, columns = self._match_high(expected, found, confirmed[:, None] & high)
        pairs, high_count = [(rows, columns)], np.count_nonzero(high)
        if high_count < len(high) and len(rows) < np.count_nonzero(confirmed):
            waiting = confirmed.copy()
            waiting[rows] = False
            pairs.append(_pairs((overlaps - settings.unsure_overlap) * (waiting[:, None] & ~high))[:2])
        if len(columns) < high_count and np.count_nonzero(confirmed) < len(tracks):
            high[columns] = False
            gains = (overlaps * found.confidence - settings.confirming_overlap) * (~confirmed[:, None] & high)
            pairs.append(_pairs(gains)[:2])
            self._confirm(pairs[-1][0])
        if len(pairs) > 1:
            rows, columns = np.concatenate(pairs, axis=1)
        return rows, columns

    def _match_high(self, expected: Floats, found: _Detections, allowed: Bools) -> tuple[Floats, Ints, Ints]:
        """The (N, D) overlaps and the pairs. If these are better with all tracks shifted, the camera has moved."""
        settings, tracks = self._settings, self._tracks
        alike = tracks["class"][:, None] == found.classes
        weights = (1 - settings.sureness_weight * np.abs(tracks["confidence"][:, None] - found.confidence)) * allowed

        def attempt(boxes: Floats) -> tuple[Floats, Ints, Ints, float]:
            overlaps = _overlaps(boxes, found, settings.height_weight) * alike
            return overlaps, *_pairs((overlaps * found.confidence - settings.sure_overlap) * weights)

        overlaps, rows, columns, total = attempt(expected)
        steady = _where(tracks["seen"][rows] == self._frame - self._skipped - 1)
        if (count := len(steady)) >= _CAMERA_WITNESSES:
            errors = found.boxes.take(columns[steady], axis=0) - expected.take(rows[steady], axis=0)
            errors = errors.dot(MEAN_OF_OPPOSITE_EDGES)
            errors.sort(axis=0)
            median = (errors[count // 2] + errors[(count - 1) // 2]) / 2
            offset = median * (settings.camera_weight * count / (count + 2))  # Few witnesses are trusted less.
            if (shifted := attempt(expected + offset))[3] > total:
                self._motion.shift(offset, settings.camera_momentum / (self._skipped + 1))
                return shifted[:3]
        return overlaps, rows, columns

    def _lose_unseen(self) -> None:
        tracks = self._tracks
        missed = self._frame - tracks["seen"]
        if len(just_lost := _where(missed == self._skipped + 1)):
            self._motion.keep_size(just_lost)
        patience = max(1, int(self._settings.patience * self._frame_rate))
        if len(kept := _where(missed <= patience * (tracks["id"] > 0))) < len(tracks):
            self._tracks = tracks.take(kept)
            self._motion.keep(kept)

    def _start(self, found: _Detections, columns: Ints) -> Ints:
        """Returns the new tracks' ids."""
        first, tracks = len(self._tracks), np.zeros(len(self._tracks) + len(columns), _TRACK)
        tracks[:first], added = self._tracks, tracks[first:]
        added["class"], added["confidence"] = found.classes[columns], found.confidence[columns]
        added["seen"] = self._frame
        self._tracks = tracks
        self._motion.add(found.boxes[columns], found.areas[columns])
        if self._frame == self._skipped + 1:
            self._confirm(np.arange(len(tracks)))
        ids: Ints = added["id"]
        return ids

    def _confirm(self, rows: Ints) -> None:
        self._tracks["id"][rows] = np.arange(self._last_id + 1, self._last_id + 1 + len(rows))
        self._last_id += len(rows)


def tuned(thresholds: float | Thresholds, frame_rate: float, settings: Mapping[str, float]) -> ByteTrack:
    """With some `Settings` changed."""
    tracker = ByteTrack(thresholds, frame_rate)
    tracker._settings = Settings(**settings)
    return tracker


def _overlaps(expected: Floats, found: _Detections, height_weight: float) -> Floats:
    """(N, D). Height tells how near an object is, and changes less than its width."""
    ours, theirs = np.ascontiguousarray(expected.T)[:, :, None], np.ascontiguousarray(found.boxes.T)[:, None]
    widths, heights = np.maximum(ours[2:] - ours[:2], 0)
    shared_widths, shared_heights = np.maximum(np.minimum(ours[2:], theirs[2:]) - np.maximum(ours[:2], theirs[:2]), 0)
    shared = shared_widths * shared_heights
    ious = shared / (widths * heights + found.areas - shared)
    overlaps: Floats = ious * (shared_heights / (heights + found.heights - shared_heights)) ** height_weight
    return overlaps


def _pairs(gains: Floats) -> tuple[Ints, Ints, float]:
    """The pairing with the greatest total gain, in which any row or column may stay alone, and that total."""
    gains = np.maximum(gains, 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    chosen = gains[rows, columns]
    useful = _where(chosen)
    return rows[useful], columns[useful], sum(chosen.tolist())


def _where(flags: NDArray[Any]) -> Ints:
    return flags.nonzero()[0]
