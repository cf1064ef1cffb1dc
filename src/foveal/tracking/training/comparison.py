"""The learned tracker beside ByteTrack: on the same detections, each with settings fitted on training sequences."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import msgspec
import numpy as np

from foveal.core.card import ModelCard, Tuning
from foveal.core.thresholds import Thresholds
from foveal.engine.task import Evaluation
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.metrics.detection import Metrics
from foveal.models.motip.decoder import IdentityDecoder
from foveal.tracking import bytetrack, learned
from foveal.tracking.tracker import Cues
from foveal.tracking.truth import Detected, NewTracker

_FITTING_FRAMES, _LONGEST_PIECE = 450, 150
_LEAST_GAIN = 0.003
"""A setting moves from its default only for more HOTA than this, which is about the noise."""
_CHOICES: dict[str, dict[str, tuple[float, ...]]] = {
    "bytetrack": {
        "sure_sureness": (0.3, 0.7),
        "starting_sureness": (0.4, 0.75, 0.9),
        "least_sureness": (0.03, 0.3, 0.45),
        "sure_overlap": (0.0, 0.04, 0.25),
        "confirming_overlap": (0.02, 0.1),
        "patience": (0.3, 2.0, 4.0),
        "camera_weight": (0.0,),
        "colour_weight": (0.0, 1.5),
        "reidentifying_distance": (0.0, 0.22),
    },
    "learned": {
        "starting_sureness": (0.5, 0.75, 0.9),
        "least_sureness": (0.15, 0.45),
        "least_chance": (0.05, 0.4),
        "smoothing": (1.0,),
    },
}
_LEARNED_TRIALS = 1 + sum(map(len, _CHOICES["learned"].values()))
_TRACK_SPREAD = 0.3
"""How far one track's score is taken to lie from the mean of all, as a share of that mean."""
_TIMED_FRAMES = 20
_BYTETRACK_SHARE = 1.0
"""The time of its trials and of reading the frames, in that of the learned tracker's."""


def fitting_part(train: Split, share: float = 1.0) -> Split | None:
    """The middle of a few of its sequences, if it has any."""
    timeline = Timeline(train)
    if not timeline.is_video:
        return None
    frames = _FITTING_FRAMES if share == 1 else math.ceil(share * min(len(train), _FITTING_FRAMES))
    return train.take([image for piece in timeline.pieces(frames, _LONGEST_PIECE) for image in piece])


def compare(decoder: IdentityDecoder, thresholds: Thresholds, fitting: Detected | None, val: Detected) -> Evaluation:
    """The winner's scores as `tracking`, and both trackers' as `trackers`. One that has not learnt yet is left out.

    The best model is the one whose learned tracker is best. Until that has learnt, ByteTrack ranks the detectors.
    """
    makers: dict[str, Callable[[Mapping[str, float]], NewTracker]] = {
        "bytetrack": lambda own: lambda fps: bytetrack.tuned(thresholds, fps, own),
        "learned": lambda own: lambda _: learned.LearnedTracker(decoder, thresholds, learned.Settings(**own), False),
    }
    defaults = {"bytetrack": asdict(bytetrack.Settings()), "learned": asdict(learned.Settings())}
    table: dict[str, dict[str, Any]] = {}
    fitting = fitting and replace(fitting, kept_cues={})
    for name in list(makers)[: 1 + decoder.has_learnt]:
        settings = {key: defaults[name][key] for key in _CHOICES[name]}
        if fitting is not None:
            settings = _fitted(makers[name], settings, _CHOICES[name], fitting)
        table[name] = val.trial(makers[name](settings)) | {"settings": settings}
    winner = max(table, key=lambda name: table[name]["HOTA"] or 0)
    scores = {key: value for key, value in table[winner].items() if key != "settings"}
    metrics = {"tracking": scores, "trackers": {"winner": winner, **table}}
    hota = table.get("learned", scores)["HOTA"] or 0
    # A track's frames rise and fall together, so the tracks are the sample.
    assert val.split.track_ids is not None and val.split.sequence_indices is not None
    tracks = set(zip(val.split.sequence_indices[val.split.owners].tolist(), val.split.track_ids.tolist(), strict=True))
    noise = _TRACK_SPREAD * hota / math.sqrt(max(1, len(tracks)))
    return Evaluation(hota if decoder.has_learnt else hota - 1, metrics, noise)


def _fitted(
    maker: Callable[[Mapping[str, float]], NewTracker],
    settings: dict[str, float],
    choices: Mapping[str, Sequence[float]],
    data: Detected,
) -> dict[str, float]:
    """Each setting in turn takes its best value."""
    best = data.trial(maker(settings))["HOTA"] or 0
    for key, values in choices.items():
        tried = [data.trial(maker(settings | {key: value}))["HOTA"] or 0 for value in values]
        if max(tried) > best + _LEAST_GAIN:
            settings, best = settings | {key: values[tried.index(max(tried))]}, max(tried)
    return settings


def with_tuning(card: ModelCard, metrics: Metrics) -> ModelCard:
    if not (table := metrics.get("trackers")):
        return card
    settings = {name: table[name]["settings"] for name in ("learned", "bytetrack") if name in table}
    return msgspec.structs.replace(card, scores=metrics, tracking=Tuning(table["winner"], **settings))


def comparing_seconds(decoder: IdentityDecoder, fitting: Split | None, val: Split) -> float:
    """An estimate, from tracking a few frames' labels."""
    frames = range(min(len(val), _TIMED_FRAMES))
    tracker, started = learned.LearnedTracker(decoder, 0.5, warns=False), time.monotonic()
    for objects in map(val.objects, frames):
        cues = Cues(np.zeros((len(objects), decoder.shape.colours)))
        tracker.follow(objects.replace(embeddings=np.ones((len(objects), decoder.width))), cues)
    tracked = _LEARNED_TRIALS * len(fitting or ()) + len(val)
    return (time.monotonic() - started) / len(frames) * tracked * (1 + _BYTETRACK_SHARE)
