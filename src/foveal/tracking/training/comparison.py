"""The learned tracker beside ByteTrack: on the same detections, each with settings fitted on training sequences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from foveal.core.instances import Instances
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.models.motip.decoder import IdentityDecoder
from foveal.tracking import bytetrack, learned
from foveal.tracking.trials import NewTracker, trial
from foveal.tracking.truth import truths_of

_FITTING_FRAMES, _LONGEST_PIECE = 450, 150
_LEAST_GAIN = 0.003
"""A setting moves from its default only for more HOTA than this, which is about the noise."""
_CHOICES: dict[str, dict[str, tuple[float, ...]]] = {
    "bytetrack": {
        "sure_sureness": (0.3, 0.7),
        "starting_sureness": (0.4, 0.75, 0.9),
        "least_sureness": (0.03, 0.3),
        "sure_overlap": (0.0, 0.04, 0.25),
        "confirming_overlap": (0.02, 0.1),
        "patience": (0.3, 2.0, 4.0),
        "camera_weight": (0.0,),
    },
    "learned": {"least_sureness": (0.15, 0.5), "starting_sureness": (0.5, 0.8), "least_chance": (0.05, 0.4)},
}
LEARNED_TRIALS = 1 + sum(map(len, _CHOICES["learned"].values()))


class Detected(NamedTuple):
    split: Split
    found: Sequence[Instances]
    crowds_as_objects: bool


def fitting_part(train: Split) -> Split | None:
    """The middle of a few of its sequences, if it has any."""
    timeline = Timeline(train)
    if not timeline.is_video:
        return None
    return train.take([image for piece in timeline.pieces(_FITTING_FRAMES, _LONGEST_PIECE) for image in piece])


def compare(decoder: IdentityDecoder, threshold: float, fitting: Detected | None, val: Detected) -> dict[str, Any]:
    """The winner's scores as `tracking`, and both trackers' as `trackers`. One that has not learnt yet is left out."""
    makers: dict[str, Callable[[Mapping[str, float]], NewTracker]] = {
        "bytetrack": lambda own: lambda fps: bytetrack.tuned(threshold, fps, own),
        "learned": lambda own: lambda _: learned.LearnedTracker(decoder, threshold, learned.Settings(**own), False),
    }
    defaults = {"bytetrack": asdict(bytetrack.Settings()), "learned": asdict(learned.Settings())}
    table: dict[str, dict[str, Any]] = {}
    for name in list(makers)[: 1 + decoder.has_learnt]:
        settings = {key: defaults[name][key] for key in _CHOICES[name]}
        if fitting is not None:
            settings = _fitted(makers[name], settings, _CHOICES[name], fitting)
        table[name] = _scores(makers[name](settings), val) | {"settings": settings}
    winner = max(table, key=lambda name: table[name]["HOTA"] or 0)
    scores = {key: value for key, value in table[winner].items() if key != "settings"}
    return {"tracking": scores, "trackers": {"winner": winner, **table}}


def _fitted(
    maker: Callable[[Mapping[str, float]], NewTracker],
    settings: dict[str, float],
    choices: Mapping[str, Sequence[float]],
    data: Detected,
) -> dict[str, float]:
    """Each setting in turn takes its best value."""
    best = _scores(maker(settings), data)["HOTA"] or 0
    for key, values in choices.items():
        tried = [_scores(maker(settings | {key: value}), data)["HOTA"] or 0 for value in values]
        if max(tried) > best + _LEAST_GAIN:
            settings, best = settings | {key: values[tried.index(max(tried))]}, max(tried)
    return settings


def _scores(new_tracker: NewTracker, data: Detected) -> dict[str, Any]:
    return trial(new_tracker, list(truths_of(data.split, data.crowds_as_objects)), data.found, data.split.class_map)
