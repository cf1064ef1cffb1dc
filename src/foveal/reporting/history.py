"""A run's losses and scores over its steps, from `metrics.jsonl`."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from foveal.geometry.arrays import Floats
from foveal.reporting.wording import TRACKERS

TOTAL = "total"
_FEWEST_POINTS, _MOST_POINTS, _STEPS_IN_A_POINT = 40, 160, 10
_MOST_TERMS = 5


class _Scores(msgspec.Struct):
    AP: float | None = None
    AP50: float | None = None


class _Line(msgspec.Struct):
    event: str
    step: int
    epoch: float
    stage: str = ""
    loss: float | None = None
    losses: dict[str, float | None] = {}
    bbox: _Scores | None = None
    segm: _Scores | None = None
    trackers: dict[str, Any] = {}

    def scores(self) -> dict[str, float | None]:
        named = {f"HOTA, {name}": self.trackers[key]["HOTA"] for key, name in TRACKERS.items() if key in self.trackers}
        for kind, scores in (("mask ", self.segm), ("box " if self.segm or named else "", self.bbox)):
            named |= {f"{kind}AP": scores.AP, f"{kind}AP50": scores.AP50} if scores else {}
        return named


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
    for line in _lines(file):
        if line is None:
            history.damaged_lines += 1
            continue
        if line.event == "update":
            history.stages.setdefault(line.stage, history.steps)
            history.steps, history.epochs = line.step, line.epoch
        columns, values = (losses, {TOTAL: line.loss} | line.losses) if line.stage else (scores, line.scores())
        for name, value in values.items():
            if value is not None:
                columns[name].extend((line.step, value))
    history.scores = {name: Curve(*np.reshape(pairs, (-1, 2)).T) for name, pairs in scores.items()}
    curves = {name: _smoothed(Curve(*np.reshape(pairs, (-1, 2)).T), history) for name, pairs in losses.items()}
    largest = sorted(curves, key=lambda name: (name != TOTAL, -np.nanmean(curves[name].y)))
    history.losses = {name: curves[name] for name in largest[: 1 if len(curves) == 2 else 1 + _MOST_TERMS]}
    return history


def _lines(file: Path) -> Iterator[_Line | None]:
    decoder = msgspec.json.Decoder(_Line)
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for text in lines:
            try:
                yield decoder.decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError):
                if text.endswith(b"\n"):  # Or else a trainer is in the middle of it.
                    yield None


def _smoothed(curve: Curve, history: History) -> Curve:
    """No mean spans two stages, and nor does the line: they may have different losses."""
    stages = np.searchsorted(list(history.stages.values()), curve.x)
    points = np.clip(history.steps // _STEPS_IN_A_POINT, _FEWEST_POINTS, _MOST_POINTS)
    bins = np.unique(stages + curve.x * points // (history.steps + 1), return_inverse=True)[1]
    x, y, stage = (np.bincount(bins, column) / np.bincount(bins) for column in (*curve, stages))
    breaks = np.flatnonzero(np.diff(stage)) + 1
    return Curve(np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan))
