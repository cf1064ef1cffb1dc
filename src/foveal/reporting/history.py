"""A run's losses and scores over its steps, from `metrics.jsonl`."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from foveal.geometry.arrays import Floats
from foveal.metrics.detection import Metrics, headline_scores
from foveal.reporting.wording import TRACKERS

TOTAL = "total"
_FEWEST_POINTS, _MOST_POINTS, _STEPS_IN_A_POINT = 40, 160, 10
_MOST_TERMS = 5


class _Line(msgspec.Struct):
    event: str
    step: int
    epoch: float
    stage: str = ""
    loss: float | None = None
    losses: dict[str, float | None] = {}


class Curve(NamedTuple):
    x: Floats
    y: Floats
    """NaN breaks the line."""


@dataclass
class History:
    steps: int = 0
    epochs: float = 0.0
    stages: dict[str, int] = field(default_factory=dict)
    """The step at which each began."""
    losses: dict[str, Curve] = field(default_factory=dict)
    """The total and the largest terms, as means over runs of steps."""
    scores: dict[str, Curve] = field(default_factory=dict)
    damaged_lines: int = 0


def read_history(file: Path) -> History:
    history = History()
    losses: dict[str, array[float]] = defaultdict(lambda: array("d"))
    scores: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for text in _whole_lines(file):
        try:
            record = msgspec.json.decode(text)
            line = msgspec.convert(record, _Line)
            columns, values = (losses, {TOTAL: line.loss} | line.losses) if line.stage else (scores, _scores(record))
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
            history.damaged_lines += 1
            continue
        if line.event == "update":
            history.stages.setdefault(line.stage, history.steps)
            history.steps, history.epochs = line.step, line.epoch
        for name, value in values.items():
            if value is not None:
                columns[name].extend((line.step, value))
    history.scores = {name: Curve(*np.reshape(pairs, (-1, 2)).T) for name, pairs in scores.items()}
    curves = {name: _smoothed(Curve(*np.reshape(pairs, (-1, 2)).T), history) for name, pairs in losses.items()}
    largest = sorted(curves, key=lambda name: (name != TOTAL, -np.nanmean(curves[name].y)))
    history.losses = {name: curves[name] for name in largest[: 1 if len(curves) == 2 else 1 + _MOST_TERMS]}
    return history


def _whole_lines(file: Path) -> Iterator[bytes]:
    """A trainer may be in the middle of the last."""
    with suppress(FileNotFoundError), file.open("rb") as lines:
        yield from (text for text in lines if text.endswith(b"\n"))


def _scores(metrics: Metrics) -> dict[str, float | None]:
    trackers = metrics.get("trackers", {})
    named = {f"HOTA, {name}": trackers[key]["HOTA"] for key, name in TRACKERS.items() if key in trackers}
    return msgspec.convert(named | headline_scores(metrics), dict[str, float | None])


def _smoothed(curve: Curve, history: History) -> Curve:
    """No mean spans two stages, and nor does the line: they may have different losses."""
    stages = np.searchsorted(list(history.stages.values()), curve.x)
    points = np.clip(history.steps // _STEPS_IN_A_POINT, _FEWEST_POINTS, _MOST_POINTS)
    bins = np.unique(stages + curve.x * points // (history.steps + 1), return_inverse=True)[1]
    x, y, stage = (np.bincount(bins, column) / np.bincount(bins) for column in (*curve, stages))
    breaks = np.flatnonzero(np.diff(stage)) + 1
    return Curve(np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan))
