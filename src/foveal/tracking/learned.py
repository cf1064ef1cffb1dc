"""MOTIP's online inference: a window of past detections, and a vocabulary whose ID tokens are lent to tracks."""

from dataclasses import dataclass

import numpy as np
import torch

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import warn
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Bools, Floats, Ints, Pixels
from foveal.geometry.boxes import box_areas, box_ious
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.motip.memory import ObjectTokens
from foveal.tracking.appearance import are_duplicates
from foveal.tracking.camera import moved_by
from foveal.tracking.motion import Motion
from foveal.tracking.tracker import Cues, Tracker
from foveal.tracking.tracks import best_pairs

_NO_TOKEN = -1
_TOKENLESS_OVERLAP = 0.3
_FRAME_RATE = 30
"""For the Kalman filters' noise. Like the decoder, they count time in frames."""


@dataclass(frozen=True)
class Settings:
    """Model cards store these by name. A `*_sureness` is a threshold of normalised confidence."""

    least_sureness: float = 0.3
    starting_sureness: float = 0.6
    least_chance: float = 0.2
    """The least probability that the decoder must give a track for a detection to join it."""
    smoothing: float = 0.0
    """How far a box moves from the detector's to a Kalman filter's, in a tracker that reads the frames."""


class LearnedTracker(Tracker):
    """Gives identities to the objects of one video, a frame at a time. A track keeps to one class.

    Only where the decoder has learnt to read colours does it use the frames, and follow the camera too.
    """

    def __init__(
        self,
        decoder: IdentityDecoder,
        threshold: float | Thresholds,
        settings: Settings | None = None,
        warns: bool = True,
    ) -> None:
        super().__init__(threshold)
        self._decoder, self._settings = decoder, settings or Settings()
        self._device, self._warns = decoder.head.weight.device, warns
        ring = decoder.shape.window - 1, decoder.shape.words
        self._features = np.zeros((*ring, decoder.width), np.float32)
        self._boxes, self._present = np.zeros((*ring, 4), np.float32), np.zeros(ring, bool)
        self._evidence = np.zeros((*ring, 1 + decoder.shape.colours), np.float32)
        self._motion = Motion(_FRAME_RATE)
        self._motion.add(np.zeros((decoder.shape.words, 4)), np.ones(decoder.shape.words))
        self._classes, self._ids, self._last_used = np.zeros((3, decoder.shape.words), np.int64)
        self._tokenless = Instances.empty()
        self._frame = self._last_id = 0

    @property
    def least_score(self) -> float:
        """The score down to which it has a use for detections."""
        return self._confidence.score_at(self._settings.least_sureness)

    def cues(self, objects: Instances, image: Pixels) -> Cues:
        return super().cues(objects, image) if self._decoder.shape.colours else Cues()

    def follow(self, objects: Instances, cues: Cues) -> Instances:
        self._frame += 1
        reads_frames = self._decoder.shape.colours > 0
        if reads_frames and cues.camera is not None:
            self._boxes[self._present] = moved_by(cues.camera, self._boxes[self._present])
            self._motion.follow(cues.camera)
        confidence = self._confidence.of(objects)
        usable = (confidence >= self._settings.least_sureness) & np.isfinite(objects.boxes).all(axis=1)
        usable[usable] = box_areas(objects.boxes[usable]) > 0
        objects, confidence = objects[usable], confidence[usable]
        features, evidence = self._features_of(objects), self._evidence_of(objects, cues, usable)
        tokens = self._recognised(objects, features, evidence, confidence)
        ids = np.where(tokens == _NO_TOKEN, 0, self._ids[tokens])
        self._last_used[tokens[ids > 0]] = self._frame
        newborn = np.flatnonzero((ids == 0) & (confidence >= self._settings.starting_sureness))
        if reads_frames:
            tracked = np.flatnonzero(ids)
            newborn = newborn[~are_duplicates(objects.boxes, objects.classes, evidence[:, 1:], newborn, tracked)]
        newborn = newborn[np.argsort(-confidence[newborn], kind="stable")]
        ids[newborn] = self._new_ids(objects[newborn])
        free = self._free_tokens(len(newborn))
        named, tokenless = np.split(newborn, [len(free)])
        tokens[named], self._ids[free], self._classes[free] = free, ids[named], objects.classes[named]
        objects = objects.replace(track_ids=ids)
        self._tokenless = objects[tokenless]
        self._remember(objects, features, evidence, tokens)
        if reads_frames and self._settings.smoothing:
            objects = objects.replace(boxes=self._smoothed(objects.boxes, tokens, named))
        return objects[ids > 0]

    def skip(self, frames: int) -> None:
        """Let the time of this many dropped frames pass. What was seen before them ages, and may leave the window."""
        ring = len(self._present)
        self._present[(self._frame + 1 + np.arange(min(frames, ring))) % ring] = False
        self._frame += max(0, frames)
        self._motion.skip(max(0, frames))

    def _features_of(self, objects: Instances) -> Floats:
        if not (len(objects) and self._decoder.shape.looks):
            return np.zeros((len(objects), self._decoder.width), np.float32)
        if objects.embeddings is None or objects.embeddings.shape[1] != self._decoder.width:
            raise InputError("this tracker goes by its own detector's embeddings", "Give it that model's objects.")
        return objects.embeddings

    def _evidence_of(self, objects: Instances, cues: Cues, usable: Bools) -> Floats:
        """(N, 1 + D) scores and, for a decoder that reads them, colour histograms."""
        if not (len(objects) and self._decoder.shape.colours):
            return np.zeros((len(objects), self._evidence.shape[2]), np.float32)
        if cues.colours is None:
            raise InputError("this tracker goes by the objects' colours", "Pass their frame: update(objects, image).")
        return np.column_stack([objects.confidence, cues.colours[usable]]).astype(np.float32)

    def _recognised(self, objects: Instances, features: Floats, evidence: Floats, confidence: Floats) -> Ints:
        """Each object's ID token, if it has one."""
        tokens, in_use = np.full(len(objects), _NO_TOKEN), self._present.any(axis=0)
        if len(objects) and len(known := np.flatnonzero(in_use)):
            probabilities = self._probabilities(objects, features, evidence, known, np.flatnonzero(~in_use))
            alike = objects.classes[:, None] == self._classes[known]
            margins = (probabilities - self._settings.least_chance).clip(min=0)
            rows, columns = best_pairs(margins * alike * confidence[:, None])
            tokens[rows] = known[columns]
        return tokens

    @torch.inference_mode()
    def _probabilities(
        self, objects: Instances, features: Floats, evidence: Floats, known: Ints, unused: Ints
    ) -> Floats:
        """(Q, N) the probability that each object belongs to each of the known ID tokens."""

        def batched(*columns: Floats | Ints) -> ObjectTokens:
            return ObjectTokens(*(torch.tensor(column[None], device=self._device) for column in columns))

        frames = np.arange(max(1, self._frame - len(self._present)), self._frame)
        cells = np.ix_(frames % len(self._present), known)
        classes = np.tile(self._classes[known], (len(frames), 1))
        past = batched(self._features[cells], self._boxes[cells], classes, self._present[cells], self._evidence[cells])
        now = features, objects.boxes, objects.classes, np.ones(len(objects), bool), evidence
        queries = batched(*(column[None] for column in now))
        logits = self._decoder(queries, past, torch.tensor(np.concatenate([known, unused])[None], device=self._device))
        probabilities: Floats = logits[0, 0].softmax(dim=1)[:, : len(known)].nan_to_num(0).numpy(force=True)
        return probabilities

    def _new_ids(self, newborn: Instances) -> Ints:
        """An object for which no ID token was left in the frame before keeps its id, by overlap."""
        alike = newborn.classes[:, None] == self._tokenless.classes
        overlaps = box_ious(newborn.boxes, self._tokenless.boxes) * alike
        rows, columns = best_pairs(overlaps * (overlaps >= _TOKENLESS_OVERLAP))
        ids, count = np.zeros(len(newborn), np.int64), len(newborn) - len(rows)
        ids[rows] = self._tokenless.tracks[columns]
        ids[ids == 0] = self._last_id + 1 + np.arange(count)
        self._last_id += count
        return ids

    def _free_tokens(self, wanted: int) -> Ints:
        """The least recently used, cleared of their past detections. Those of this frame are never taken."""
        tokens = self._last_used.argsort(kind="stable")[:wanted]
        tokens = tokens[self._last_used[tokens] < self._frame]
        if len(tokens) < wanted and self._warns:
            self._warns = False
            warn(
                f"Frame {self._frame:,} has more objects than the tracker's {len(self._ids)} ID tokens. The rest are "
                "reported, but followed only by overlap. Train it with a higher --set tracker.words."
            )
        self._present[:, tokens], self._last_used[tokens] = False, self._frame
        return tokens

    def _smoothed(self, boxes: Floats, tokens: Ints, newborn: Ints) -> Floats:
        boxes, named = boxes.astype(float), tokens != _NO_TOKEN
        self._motion.predict()
        self._motion.restart(tokens[newborn], boxes[newborn], box_areas(boxes[newborn]))
        filtered = self._motion.correct(tokens[named], boxes[named], box_areas(boxes[named]))
        boxes[named] += self._settings.smoothing * (filtered - boxes[named])
        return boxes

    def _remember(self, objects: Instances, features: Floats, evidence: Floats, tokens: Ints) -> None:
        row, named = self._frame % len(self._present), tokens != _NO_TOKEN
        self._present[row] = False
        cells = row, tokens[named]
        self._present[cells], self._features[cells], self._boxes[cells] = True, features[named], objects.boxes[named]
        self._evidence[cells] = evidence[named]
