"""What commands print on standard output."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from foveal.core.messages import printable

_MOST_CONFUSED_CLASSES = 8


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best one here)")


def add_tracker_option(parser: argparse.ArgumentParser) -> None:
    choices = "auto (the best in the model's validation), bytetrack, learned, or a run of motip-boxes"
    parser.add_argument("--tracker", default="auto", metavar="NAME", help=choices)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=msgspec.to_builtins), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned left. Cells are plain text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        return Text("-" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(str(value)))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(cell(title), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    if console.measure(table, options=console.options.update_width(1000)).maximum > console.width:
        table.padding = 0  # Rather than break figures over lines.
    console.print(table)


def print_metrics(metrics: dict[str, Any], confusion: bool = True) -> None:
    if "operating_point" in metrics:
        _print_detection(metrics, confusion)
    if tracking := metrics.get("tracking"):
        _print_tracking(tracking, metrics.get("trackers", {}))


def _print_tracking(scores: dict[str, Any], trackers: dict[str, Any]) -> None:
    keys = ("objects", "HOTA", "DetA", "AssA", "MOTA", "IDF1", "IDSW", "FP", "FN")
    header = [{"IDSW": "switches", "FP": "false", "FN": "missed"}.get(key, key) for key in keys]
    sequences = list(scores["per_sequence"].items())
    tables = {
        "sequence": [("all", scores), *sequences] if len(sequences) > 1 else sequences,
        "class": list(scores["per_class"].items()) if len(scores["per_class"]) > 1 else [],
    }
    if trackers:
        tables = {"tracker": [(name, row) for name, row in trackers.items() if name != "winner"]}
    for title, rows in tables.items():
        if rows:
            print()
            print_table([title, *header], ([name, *map(row.get, keys)] for name, row in rows))
    if "learned" in trackers:
        print(f"\nBoth had the same detections. `--tracker auto` takes {trackers['winner']}.")


def _print_detection(metrics: dict[str, Any], confusion: bool) -> None:
    from foveal.metrics.detection import object_count, scored_geometries
    from foveal.metrics.matching import COCO_DETECTIONS
    from foveal.metrics.operating_point import describe_thresholds, missed_targets

    geometries, point = scored_geometries(metrics), metrics["operating_point"]
    for geometry in geometries:
        scores, has_point = metrics[geometry.metric_key], geometry is geometries[0]
        most = scores.get("max_detections", COCO_DETECTIONS)
        keys = ["objects", "AP", "AP50", "AP75", "AR" if most != COCO_DETECTIONS else "AR100"]
        keys += ["precision", "recall", "F1", "IoU"] if has_point else []
        thresholds = point.get("thresholds", {})
        keys += ["threshold"] if has_point and len(set(thresholds.values())) > 1 else []
        rows = [("all", point | scores | {"objects": object_count(scores)})]
        rows += [
            (name, point["per_class"][name] | row | {"threshold": thresholds.get(name)})
            for name, row in scores["per_class"].items()
            if row["objects"]
        ]
        print()
        print_table(
            [geometry.plural if len(geometries) > 1 else "class", *keys],
            ([name, *(row.get(key, row.get(key.lower())) for key in keys)] for name, row in rows),
        )
        print()
        if has_point:
            print(f"Precision, recall, F1 and IoU are at {describe_thresholds(point)}.")
            if (best := point.get("best_score", point["score"])) != point["score"]:
                print(f"On these images, the best threshold for all classes together is {best:g}.")
            for sentence in missed_targets(point):
                print(printable(sentence))
        if most > (usual := geometry.scored_per_image) and (has_point or usual != COCO_DETECTIONS):
            print(f"AP and AR count {most:,} predictions of a class in an image, not COCO's {usual}.")
        if sigmas := scores.get("sigmas"):
            print(printable(_describe_sigmas(sigmas)))
        _print_sizes(scores)
        if scores.get("CorLoc") is not None:
            print(f"CorLoc, the share of labelled images whose top box is on an object: {scores['CorLoc']:.3f}")
    if confusion:
        print()
        _print_confusion([*point["confusion"]["classes"], "(nothing)"], point["confusion"]["matrix"])


def _describe_sigmas(sigmas: dict[str, float]) -> str:
    if len(values := set(sigmas.values())) == 1:
        return f"OKS has a sigma of {values.pop():g} for every point."
    return f"OKS has these sigmas: {', '.join(f'{name} {sigma:g}' for name, sigma in sigmas.items())}."


def _print_sizes(scores: dict[str, Any]) -> None:
    for kind in ("AP", "AR"):
        values = {size: scores[f"{kind}{size[0]}"] for size in ("small", "medium", "large")}
        known = ", ".join(f"{size} {value:.3f}" for size, value in values.items() if value is not None)
        print(f"{kind} by size: {known}")


def _print_confusion(names: list[str], matrix: list[list[int]]) -> None:
    if len(names) <= _MOST_CONFUSED_CLASSES:
        print_table(["true \\ predicted", *names], ([name, *row] for name, row in zip(names, matrix, strict=True)))
        return
    cells = [(count, row, column) for row, counts in enumerate(matrix) for column, count in enumerate(counts)]
    mistakes = sorted((cell for cell in cells if cell[0] and cell[1] != cell[2]), reverse=True)[:_MOST_CONFUSED_CLASSES]
    print("The commonest mistakes (--json has the whole confusion matrix):")
    print_table(["true", "predicted", "times"], ([names[row], names[column], n] for n, row, column in mistakes), left=2)
