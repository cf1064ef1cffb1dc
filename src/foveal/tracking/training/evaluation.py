"""What a tracker's evaluation gives the loop and the model file."""

import math
import time

import msgspec
import numpy as np
from torch import nn

from foveal.core.card import ModelCard, Tuning
from foveal.engine.task import Evaluation
from foveal.labels.dataset import Split
from foveal.metrics.detection import Metrics
from foveal.models.detector import Detector
from foveal.models.motip.decoder import IdentityDecoder
from foveal.tracking.learned import LearnedTracker
from foveal.tracking.training.comparison import LEARNED_TRIALS, Detected, compare

_TRACK_SPREAD = 0.3
"""How far one track's score is taken to lie from the mean of all, as a share of that mean."""
_TIMED_FRAMES = 20
_BYTETRACK_SHARE = 0.5
"""The time of its trials, in that of the learned tracker's."""


def decoder_of(model: nn.Module) -> IdentityDecoder:
    assert isinstance(model, Detector)
    assert model.tracker is not None
    return model.tracker


def evaluate_trackers(
    model: nn.Module, metrics: Metrics, threshold: float, fitting: Detected | None, val: Detected
) -> Evaluation:
    """The best model is the one whose learned tracker is best. Until that has learnt, ByteTrack ranks the detectors."""
    metrics = metrics | compare(decoder_of(model), threshold, fitting, val)
    learned = metrics["trackers"].get("learned")
    hota = (learned or metrics["tracking"])["HOTA"] or 0
    # A track's frames rise and fall together, so the tracks are the sample.
    assert val.split.track_ids is not None and val.split.sequence_indices is not None
    tracks = set(zip(val.split.sequence_indices[val.split.owners].tolist(), val.split.track_ids.tolist(), strict=True))
    return Evaluation(hota if learned else hota - 1, metrics, _TRACK_SPREAD * hota / math.sqrt(max(1, len(tracks))))


def with_tuning(card: ModelCard, metrics: Metrics) -> ModelCard:
    if not (table := metrics.get("trackers")):
        return card
    settings = {name: table[name]["settings"] for name in ("learned", "bytetrack") if name in table}
    return msgspec.structs.replace(card, scores=metrics, tracking=Tuning(table["winner"], **settings))


def comparing_seconds(model: nn.Module, fitting: Split | None, val: Split) -> float:
    """An estimate, from tracking a few frames' labels."""
    decoder, frames = decoder_of(model), range(min(len(val), _TIMED_FRAMES))
    tracker, started = LearnedTracker(decoder, 0.5, warns=False), time.monotonic()
    for objects in map(val.objects, frames):
        tracker.update(objects.replace(embeddings=np.ones((len(objects), decoder.width))))
    tracked = LEARNED_TRIALS * len(fitting or ()) + len(val)
    return (time.monotonic() - started) / len(frames) * tracked * (1 + _BYTETRACK_SHARE)
