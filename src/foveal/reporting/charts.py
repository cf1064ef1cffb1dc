"""The report's line charts, laid out in percent of their plots, so that text keeps its size on any screen."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Floats
from foveal.metrics.coco import RECALLS
from foveal.reporting.analysis import Analysis
from foveal.reporting.data import Training
from foveal.reporting.history import Curve

_MOST_DOTS = 30
_MOST_CLASS_CURVES = 6
_HEADROOM = 1.5
"""Above nearly all of the loss. One spike must not flatten the rest."""


class Mark(NamedTuple):
    at: float
    text: str


class Line(NamedTuple):
    name: str
    path: str
    dots: list[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    caption: str
    x_title: str
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    lines: list[Line]
    bands: list[tuple[float, float, str]]
    """The start, width and name of each stage."""
    rule: Mark | None


def line_chart(
    title: str,
    caption: str,
    curves: Mapping[str, Curve],
    x_title: str,
    right: float,
    top: float | None = None,
    *,
    dotted: bool = False,
    stages: Mapping[str, float] | None = None,
    rule: Mark | None = None,
) -> Chart:
    """Both axes start at 0, unless a curve goes below. Without a `top`, the curves set it."""
    values = np.concatenate([curve.y for curve in curves.values()])
    bottom = min(0.0, float(np.nanmin(values)))
    step = _tick_step((top or float(np.nanmax(values))) - bottom)
    bottom = math.floor(bottom / step) * step
    top = max(math.ceil((top or float(np.nanmax(values))) / step - 1e-9) * step, bottom + step)

    def across(x: Floats | float) -> Floats:
        return np.asarray(100 * x / right).round(2)

    def down(y: Floats | float) -> Floats:
        return np.asarray(100 * (top - y) / (top - bottom)).round(2).clip(0, 100)

    starts = [float(across(start)) for start in (stages or {}).values()]
    return Chart(
        title,
        caption,
        x_title,
        [Mark(float(across(x)), _number(x)) for x in np.arange(0, right * 1.001, _tick_step(right))],
        [Mark(float(down(y)), _number(y)) for y in np.arange(bottom, top + step / 2, step)],
        [_line(name, across(curve.x), down(curve.y), dotted) for name, curve in curves.items()],
        list(zip(starts, np.diff([*starts, 100]).round(2).tolist(), stages or (), strict=True)),
        Mark(float(across(rule.at)), rule.text) if rule else None,
    )


def _line(name: str, x: Floats, y: Floats, dotted: bool) -> Line:
    drawn = ~np.isnan(y)
    starts, ends = drawn & ~np.append(False, drawn[:-1]), drawn & ~np.append(drawn[1:], False)
    points = zip(np.where(starts, "M", "L")[drawn], x[drawn], y[drawn], strict=True)
    dots = drawn if dotted and len(x) <= _MOST_DOTS else starts & ends
    path = "".join(f"{move}{left:g} {top:g}" for move, left, top in points)
    return Line(name, path, list(zip(x[dots].tolist(), y[dots].tolist(), strict=True)))


def _tick_step(span: float) -> float:
    """A round number that cuts the span into five parts at most."""
    if span <= 0:
        return 0.2
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5 + 1e-9)


def _number(value: float) -> str:
    return f"{value / 1000:.3g}k" if 1000 <= value < 1e6 else f"{round(value, 9) + 0:.3g}"


def training_charts(training: Training) -> list[Chart]:
    history, charts = training.history, []
    if not history.losses:
        return []
    epochs_in_step = history.epochs / history.steps
    stages = {name: step * epochs_in_step for name, step in history.stages.items()}

    def by_epoch(curves: dict[str, Curve]) -> dict[str, Curve]:
        return {name: Curve(curve.x * epochs_in_step, curve.y) for name, curve in curves.items()}

    largest = next(iter(history.losses.values())).y
    top = max(0.0, min(float(np.nanmax(largest)), _HEADROOM * float(np.nanquantile(largest, 0.98))))
    caption = "On the training images, smoothed. Stages are named above the plot."
    charts.append(line_chart("Loss", caption, by_epoch(history.losses), "epoch", history.epochs, top, stages=stages))
    if history.scores:
        best = None if training.best_step is None else Mark(training.best_step * epochs_in_step, "best")
        scores, caption = by_epoch(history.scores), "On the validation images, at each evaluation."
        charts.append(
            line_chart("Scores", caption, scores, "epoch", history.epochs, dotted=True, stages=stages, rule=best)
        )
    return charts


def precision_recall_chart(analysis: Analysis) -> Chart | None:
    precisions = analysis.errors.precisions
    present = np.flatnonzero(~np.isnan(precisions[:, 0]))
    if not len(present):
        return None
    weakest = sorted(present, key=lambda index: precisions[index].mean())[:_MOST_CLASS_CURVES]
    rows = [("all classes", precisions[present].mean(axis=0))] if len(present) > 1 else []
    rows += [(analysis.classes.names[index], precisions[index]) for index in reversed(weakest)]
    curves = {f"{name} · {row.mean():.3f}": Curve(RECALLS, row) for name, row in rows}
    caption = f"At a {analysis.geometry.noun} {analysis.geometry.measure} of 0.5. The area under a curve is its AP50."
    if len(weakest) < len(present):
        caption += f" The {len(weakest)} weakest of {len(present):,} classes are shown."
    return line_chart("Precision by recall", caption, curves, "recall", 1, 1)


def threshold_chart(analysis: Analysis) -> Chart:
    def curve(key: str) -> Curve:
        return Curve(np.array(list(analysis.rates)), np.array([rates[key] for rates in analysis.rates.values()]))

    recall = curve("recall")
    # Where nothing right is left, precision is mostly not 0 but undefined.
    precision = Curve(recall.x, np.where(recall.y > 0, curve("precision").y, np.nan))
    curves = {"F1": curve("f1"), "precision": precision, "recall": recall}
    caption = "Of boxes, with one --score for all classes. A higher one gives fewer false alarms, and more misses."
    common = Mark(analysis.thresholds.common, f"common, {analysis.thresholds.common:g}")
    return line_chart("F1 by threshold", caption, curves, "confidence threshold", 1, 1, rule=common)
