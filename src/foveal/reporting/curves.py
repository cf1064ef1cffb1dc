"""The report's line charts."""

import numpy as np

from foveal.metrics.coco import RECALLS
from foveal.reporting.analysis import Analysis
from foveal.reporting.charts import Chart, Mark, line_chart
from foveal.reporting.data import Training
from foveal.reporting.history import Curve

_MOST_CLASS_CURVES = 6
_HEADROOM = 1.5
"""Above nearly all of the loss. One spike must not flatten the rest."""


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
    caption = f"At a {analysis.geometry.noun} IoU of 0.5. The area under a curve is its AP50."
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
    caption = "Of boxes. A higher --score gives fewer false alarms, and more misses."
    best = Mark(analysis.threshold, f"best, {analysis.threshold:.2f}")
    return line_chart("F1 by threshold", caption, curves, "confidence threshold", 1, 1, rule=best)
