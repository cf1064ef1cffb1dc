"""The report's tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from foveal.geometry import BOXES
from foveal.labels.checks.labels import class_counts
from foveal.labels.checks.summary import summarise_split
from foveal.labels.dataset import Split
from foveal.metrics.detection import Metrics, deciding_geometry, score_name, scored_geometries
from foveal.metrics.errors import Error
from foveal.reporting.data import ReportData
from foveal.reporting.wording import ERRORS, TRACKERS

_MOST_CONFUSED_CLASSES = 12
_MOST_SEQUENCES = 200
_TRACKING_KEYS = ("HOTA", "DetA", "AssA", "MOTA", "IDF1", "IDSW", "FP", "FN", "objects")
_TRACKING_TITLES = {"IDSW": "switches", "FP": "false", "FN": "missed"}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    barred: int | None = None
    """The column whose scores get bars."""


class Confusion(NamedTuple):
    names: list[str]
    """Without the background, which is the last row and column."""
    counts: list[list[int]]
    shares: list[list[float]]
    """Of each row."""
    left_out: int


def training_counts(report: ReportData) -> dict[str, int]:
    """Each class's objects in the training images, if those are known."""
    if report.training is None or (train := report.splits.get("train")) is None:
        return {}
    return dict(zip(train.class_map.names, class_counts(train).tolist(), strict=True))


def class_table(report: ReportData) -> Table | None:
    """The weakest class comes first."""
    if not report.scores:
        return None
    metrics, deciding, trained = report.metrics, deciding_geometry(report.metrics), training_counts(report)
    point, analysis = metrics["operating_point"], report.analysis
    points = point["per_class"]
    commonest = {} if analysis is None else dict(zip(analysis.classes.names, analysis.fault_counts, strict=True))
    rows = []
    for name, scores in metrics[BOXES.metric_key]["per_class"].items():
        if not scores["objects"] and name not in points:
            continue
        row: dict[str, Any] = {"class": name}
        for geometry in (deciding, *scored_geometries(metrics)):
            own = metrics[geometry.metric_key]["per_class"][name]
            row |= {score_name(metrics, geometry, key): own[key] for key in ("AP", "AP50")}
        row["threshold"] = point.get("thresholds", {}).get(name, point["score"])
        row |= {key: points.get(name, {}).get(key.lower()) for key in ("precision", "recall", "F1")}
        row |= {"objects": scores["objects"]} | ({"trained on": trained.get(name, 0)} if trained else {})
        if (counts := commonest.get(name)) is not None:
            worst = f"{ERRORS[Error(counts.argmax())].name} ({counts.max():,})"
            row["commonest error"] = worst if counts.any() else "none"
        rows.append(row)
    if not rows:
        return None
    key = score_name(metrics, deciding, "AP")
    rows.sort(key=lambda row: (row[key] is None, row[key]))
    return Table(list(rows[0]), [list(row.values()) for row in rows], barred=1)


def confusion(metrics: Metrics) -> Confusion | None:
    """Of many classes, those with the most errors."""
    if "operating_point" not in metrics or not (names := metrics["operating_point"]["confusion"]["classes"]):
        return None
    matrix = np.array(metrics["operating_point"]["confusion"]["matrix"])
    wrong = matrix - np.diag(matrix.diagonal())
    between, in_all = wrong[:-1, :-1], (wrong.sum(axis=0) + wrong.sum(axis=1))[:-1]
    worst = np.lexsort((-in_all, -np.maximum(between.max(axis=0), between.max(axis=1))))[:_MOST_CONFUSED_CLASSES]
    shown = [*sorted(worst), len(names)]
    counts = matrix[np.ix_(shown, shown)]
    shares = (counts / matrix.sum(axis=1).clip(min=1)[shown, None]).round(3)
    return Confusion([names[index] for index in shown[:-1]], counts.tolist(), shares.tolist(), len(names) - len(worst))


def tracking_tables(metrics: Metrics) -> list[Table]:
    if not (scores := metrics.get("tracking")):
        return []
    compared = metrics.get("trackers", {})
    trackers = {
        name + (" (chosen)" if key == compared["winner"] else ""): compared[key]
        for key, name in TRACKERS.items()
        if key in compared
    }
    sequences = sorted(scores["per_sequence"].items(), key=lambda item: item[1]["HOTA"] or 0)
    cut = f", the weakest {_MOST_SEQUENCES}" if len(sequences) > _MOST_SEQUENCES else ""
    parts = {
        f"sequence{cut}": dict(sequences[:_MOST_SEQUENCES]),
        "class": {name: row for name, row in scores["per_class"].items() if row["objects"]},
    }
    groups = {"tracker": trackers} if trackers else {"tracks": {"all": scores}}
    groups |= {title: rows for title, rows in parts.items() if len(rows) > 1}
    header = [_TRACKING_TITLES.get(key, key) for key in _TRACKING_KEYS]
    return [
        Table([title, *header], [[name, *map(row.get, _TRACKING_KEYS)] for name, row in rows.items()], 1)
        for title, rows in groups.items()
    ]


def split_table(splits: Mapping[str, Split]) -> Table | None:
    rows = []
    for name, split in splits.items():
        counts = msgspec.structs.asdict(summary := summarise_split(split))
        rows.append({"split": name} | {key: n for key, n in counts.items() if isinstance(n, int)} | summary.sizes)
    header = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    return Table(header, [[row[key] for key in header] for row in rows]) if rows else None
