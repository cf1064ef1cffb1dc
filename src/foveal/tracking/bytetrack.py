"""ByteTrack (Zhang et al., ECCV 2022), with the refinements that `benchmarks/tracker_settings.py` bears out.

Given frames, it also goes by appearance and by the camera's motion, after BoT-SORT (Aharon et al., 2022).
"""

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
from foveal.geometry.boxes import box_sides
from foveal.tracking.appearance import HISTOGRAM_BINS, are_duplicates
from foveal.tracking.motion import MEAN_OF_OPPOSITE_EDGES, Motion
from foveal.tracking.tracker import Cues, Tracker

USUAL_THRESHOLD = 0.6
"""The paper's, for a detector whose own is not known."""
_CAMERA_WITNESSES = 3
_LONGEST_SKIP_SECONDS = 3
_NEUTRAL_DISTANCE, _FARTHEST_DISTANCE = 0.15, 0.25
"""Between colour histograms. Less speaks for a pair and more against it, up to a bound: the object may be hidden."""
_STRANGE_DISTANCE = 0.5
"""From here a lost track refuses a detection, however well they overlap."""
_UNSURE_COLOUR_WEIGHT, _DOUBT_WEIGHT = 3, 0.7
_COLOUR_SECONDS = 1 / 3
"""The span of a track's moving average of histograms."""
_REACH, _REACH_A_SECOND, _MOST_LOG_GROWTH = 0.5, 1.0, 0.4
"""How far a lost object may be from where it is looked for, in the root of its area, and how its height may change."""
_TRACK = np.dtype(
    [
        *((name, np.int64) for name in ("id", "class", "seen")),
        ("confidence", np.float64),
        ("box", np.float64, 4),
        ("colours", np.float32, HISTOGRAM_BINS),
    ]
)
"""A track has the id 0 until a second detection confirms it. Its box and colours are kept only from frames."""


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
    """How far all tracks follow the error that most of them share, after what the pixels tell."""
    camera_momentum: float = 0.1
    colour_weight: float = 0.7
    """Of the distance between colour histograms, beside overlap."""
    reidentifying_distance: float = 0.16
    """The most at which a lost track takes a detection by its colours, with no overlap."""
    reidentifying_patience: float = 3.0
    """The seconds for which it may."""


class _Detections(NamedTuple):
    """The D objects of a frame whose confidence is high enough to use, and that have an area."""

    indices: Ints
    boxes: Floats
    heights: Floats
    areas: Floats
    classes: Ints
    confidence: Floats
    colours: Floats | None


class ByteTrack(Tracker):
    """Gives identities to the objects of one video or camera, a frame at a time, from any detector.

    `threshold` is the score from which a detection can be trusted, or `model.card.thresholds`. Those that
    score less, down to `least_score`, carry a track on but start none. A track keeps to one class.
    """

    _settings = Settings()

    def __init__(self, threshold: float | Thresholds = USUAL_THRESHOLD, frame_rate: float = 30) -> None:
        super().__init__(threshold)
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

    def follow(self, objects: Instances, cues: Cues) -> Instances:
        """The boxes are smoothed. After the first frame, a new object is reported from its second detection."""
        self._frame += 1
        found, tracks = self._usable(objects, cues), self._tracks
        if cues.camera is not None:
            self._motion.follow(cues.camera)
        rows, columns = self._associate(found)
        boxes, ids = found.boxes, np.zeros(len(found.indices), np.int64)
        boxes[columns] = self._motion.correct(rows, boxes.take(columns, axis=0), found.areas[columns])
        tracks["seen"][rows], tracks["confidence"][rows] = self._frame, found.confidence[columns]
        ids[columns] = tracks["id"][rows]
        if found.colours is not None:
            self._remember(rows, boxes[columns], found.colours[columns], found.confidence[columns])
        if len(rows) < len(tracks):
            self._lose_unseen()
        new = _where((ids == 0) & (found.confidence >= self._settings.starting_sureness))
        if len(new) and found.colours is not None:
            new = new[~are_duplicates(boxes, found.classes, found.colours, new, columns)]
        if len(new):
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

    def _usable(self, objects: Instances, cues: Cues) -> _Detections:
        confidence, boxes = self._confidence.of(objects), objects.boxes.astype(float)
        if not math.isfinite(np.abs(boxes).sum()):
            boxes[~np.isfinite(boxes).all(axis=1)] = 0
        heights = boxes[:, 3] - boxes[:, 1]
        areas = (boxes[:, 2] - boxes[:, 0]) * heights
        rows = _where((confidence >= self._settings.least_sureness) & (np.minimum(heights, areas) > 0))
        boxes, colours = boxes.take(rows, axis=0), None if cues.colours is None else cues.colours[rows]
        return _Detections(rows, boxes, heights[rows], areas[rows], objects.classes[rows], confidence[rows], colours)

    def _associate(self, found: _Detections) -> tuple[Ints, Ints]:
        """Confirmed tracks take high-confidence detections, then low-confidence ones, then any that look like them.

        Unconfirmed tracks go last.
        """
        settings, tracks, expected = self._settings, self._tracks, self._motion.predict()
        if not (len(tracks) and len(found.indices)):
            return found.indices[:0], found.indices[:0]
        confirmed, high = tracks["id"] > 0, found.confidence >= settings.sure_sureness
        awaited = confirmed & (tracks["seen"] >= self._frame - self._skipped - 1 - self._frames_in(settings.patience))
        distances = None if found.colours is None else 1 - tracks["colours"] @ found.colours.T
        likeness: Floats | float = 0.0
        unsure_likeness: Floats | float = 0.0
        if distances is not None:
            likeness = settings.colour_weight * (_NEUTRAL_DISTANCE - distances.clip(max=_FARTHEST_DISTANCE))
            is_lost = tracks["seen"] < self._frame - self._skipped - 1
            likeness -= is_lost[:, None] & (distances > _STRANGE_DISTANCE) & tracks["box"].any(axis=1, keepdims=True)
            # What a detection lacks in confidence it must make up in likeness, or tracks would drift onto clutter.
            unsure_likeness = _UNSURE_COLOUR_WEIGHT * likeness + _DOUBT_WEIGHT * (found.confidence - 0.5)
        overlaps, rows, columns = self._match_high(expected, found, awaited[:, None] & high, likeness)
        pairs, high_count = [(rows, columns)], np.count_nonzero(high)
        if high_count < len(high) and len(rows) < np.count_nonzero(awaited):
            awaited[rows] = False
            allowed = awaited[:, None] & ~high & (overlaps > 0)
            pairs.append(_pairs((overlaps - settings.unsure_overlap + unsure_likeness) * allowed)[:2])
        if len(columns) < high_count and distances is not None:
            lost = confirmed.copy()
            lost[rows] = lost[pairs[-1][0]] = high[columns] = False
            pairs.append(self._reidentify(expected, found, distances, lost[:, None] & high))
            high[pairs[-1][1]] = False
        if len(columns) < high_count and np.count_nonzero(confirmed) < len(tracks):
            high[columns] = False
            gains = (overlaps * found.confidence - settings.confirming_overlap) * (~confirmed[:, None] & high)
            pairs.append(_pairs(gains)[:2])
            self._confirm(pairs[-1][0])
        if len(pairs) > 1:
            rows, columns = np.concatenate(pairs, axis=1)
        return rows, columns

    def _match_high(
        self, expected: Floats, found: _Detections, allowed: Bools, likeness: Floats | float
    ) -> tuple[Floats, Ints, Ints]:
        """The (N, D) overlaps and the pairs. If these are better with all tracks shifted, the camera has moved."""
        settings, tracks = self._settings, self._tracks
        alike = tracks["class"][:, None] == found.classes
        weights = (1 - settings.sureness_weight * np.abs(tracks["confidence"][:, None] - found.confidence)) * allowed

        def attempt(boxes: Floats) -> tuple[Floats, Ints, Ints, float]:
            overlaps = _overlaps(boxes, found, settings.height_weight) * alike
            gains = overlaps * found.confidence - settings.sure_overlap + likeness
            return overlaps, *_pairs(gains * weights * (overlaps > 0))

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

    def _reidentify(self, expected: Floats, found: _Detections, distances: Floats, allowed: Bools) -> tuple[Ints, Ints]:
        """Pairs by colour and height, near where a track was last seen or near where it was heading."""
        tracks = self._tracks
        seconds = (self._frame - 1 - tracks["seen"][:, None]) / self._frame_rate
        offsets = (np.stack([tracks["box"], expected])[:, :, None] - found.boxes) @ MEAN_OF_OPPOSITE_EDGES
        away = np.linalg.norm(offsets[..., :2], axis=3).min(axis=0)
        away /= np.sqrt(found.areas) * (_REACH + _REACH_A_SECOND * seconds)
        growth = np.abs(np.log(found.heights / box_sides(tracks["box"])[:, 1:].clip(min=1e-9)))
        allowed = allowed & (away < 1) & (growth < _MOST_LOG_GROWTH) & (tracks["class"][:, None] == found.classes)
        rows, columns, _ = _pairs((self._settings.reidentifying_distance - distances) * (1 - away / 2) * allowed)
        self._motion.restart(rows, found.boxes[columns], found.areas[columns])
        return rows, columns

    def _remember(self, rows: Ints, boxes: Floats, colours: Floats, confidence: Floats) -> None:
        """Only high-confidence detections add their colours: the others are often of a half-hidden object."""
        rate = -math.expm1(-(self._skipped + 1) / (_COLOUR_SECONDS * self._frame_rate))
        before = self._tracks["colours"][rows]
        after = before + rate * (confidence >= self._settings.sure_sureness)[:, None] * (colours - before)
        self._tracks["colours"][rows] = after / np.linalg.norm(after, axis=1, keepdims=True).clip(min=1e-9)
        self._tracks["box"][rows] = boxes

    def _frames_in(self, seconds: float) -> int:
        return max(1, int(seconds * self._frame_rate))

    def _lose_unseen(self) -> None:
        tracks = self._tracks
        missed = self._frame - tracks["seen"]
        if len(just_lost := _where(missed == self._skipped + 1)):
            self._motion.keep_size(just_lost)
        patience = self._frames_in(self._settings.patience)
        longer = max(patience, self._frames_in(self._settings.reidentifying_patience))
        waits = np.where(tracks["box"].any(axis=1), longer, patience) * (tracks["id"] > 0)
        if len(kept := _where(missed <= waits)) < len(tracks):
            self._tracks = tracks.take(kept)
            self._motion.keep(kept)

    def _start(self, found: _Detections, columns: Ints) -> Ints:
        """Returns the new tracks' ids."""
        first, tracks = len(self._tracks), np.zeros(len(self._tracks) + len(columns), _TRACK)
        tracks[:first], added = self._tracks, tracks[first:]
        added["class"], added["confidence"] = found.classes[columns], found.confidence[columns]
        added["seen"] = self._frame
        if found.colours is not None:
            added["box"], added["colours"] = found.boxes[columns], found.colours[columns]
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
