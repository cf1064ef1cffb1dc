"""Fills the page's templates and writes the file."""

import os
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from foveal.core.errors import InputError, first_few
from foveal.core.files import write_atomically, writing
from foveal.core.messages import counted, printable
from foveal.labels.findings import summarise
from foveal.metrics.detection import score_name
from foveal.metrics.operating_point import describe_thresholds
from foveal.reporting import charts, tables
from foveal.reporting.advice import next_steps
from foveal.reporting.analysis import Analysis
from foveal.reporting.data import ReportData
from foveal.reporting.gallery import CLOSE_UP, MOST_LISTED, frame_of, illustrate, mistake
from foveal.reporting.summary import headline_figures, summary
from foveal.reporting.wording import ERRORS

_UNCOUNTED_SHARE = 0.02
_OPENING = '<!doctype html>\n<html lang="en" data-foveal-report="'
"""Every report starts so, and goes on with its format's version."""


def require_room_for_report(file: Path) -> None:
    """Only a report may be replaced."""
    with writing(file):
        if os.path.lexists(file) and not (file.is_file() and _is_report(file)):
            cause = "is a folder" if file.is_dir() else "exists and is not a report, so Foveal leaves it as it is"
            raise InputError(cause, "Move it away, or give the report another name.", file)
        home = next(folder for folder in file.absolute().parents if folder.exists())
        if not home.is_dir() or not os.access(home, os.W_OK):
            raise InputError(f"cannot be written in {home}", "Choose another place to write to.", file)


def write_report(file: Path, report: ReportData) -> None:
    page = printable(_templates().get_template("page.html").render(_contents(report)))
    require_room_for_report(file)
    write_atomically(file, page)


def _is_report(file: Path) -> bool:
    with file.open(encoding="utf-8", errors="replace") as text:
        return text.read(len(_OPENING)) == _OPENING


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "counted": counted, "thresholds": describe_thresholds}
    templates.globals |= {"version": version("foveal"), "ERRORS": ERRORS}
    return templates


def _figure(value: object) -> str:
    if isinstance(value, float | int):
        return f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
    return "\N{EN DASH}" if value is None else str(value)


def _contents(report: ReportData) -> dict[str, Any]:
    analysis = report.analysis
    findings = summarise(report.findings or (), 5, report.data[0] if len(report.data) == 1 else ".")
    return {
        "report": report,
        "name": Path(os.path.abspath(report.model)).name if os.path.lexists(report.model) else report.model,  # noqa: PTH100
        "card": report.card,
        "notices": report.notices,
        "figures": list(headline_figures(report.metrics)),
        "summary": summary(report),
        "steps": next_steps(report),
        "training_charts": charts.training_charts(report.training) if report.training else [],
        "class_table": tables.class_table(report),
        "confusion": tables.confusion(report.metrics),
        "tracking_tables": tables.tracking_tables(report.metrics),
        "split_table": tables.split_table(report.splits),
        "findings": [(level, paragraph.split("\n  ")) for level, paragraph in findings],
        "analysis": analysis,
    } | (_error_contents(report, analysis) if analysis else {})


def _error_contents(report: ReportData, analysis: Analysis) -> dict[str, Any]:
    pictures = illustrate(analysis)
    cells = [cell.split(":") for plate in pictures.plates for cell in plate.faults]
    notices = list(report.notices)
    if pictures.unreadable:
        notices.append(f"Some images cannot be read, and are not shown: {first_few(pictures.unreadable)}.")
    matching = analysis.matching
    if (uncounted := int((matching.right & ~matching.counted).sum())) > _UNCOUNTED_SHARE * len(matching.true):
        limit = f"AP takes only the {matching.max_detections:,} most confident predictions of a class in an image"
        notices.append(f"{limit}, so it counts {counted(uncounted, 'object')} that the model found as missed.")
    return {
        "notices": notices,
        "curve_charts": list(filter(None, [charts.precision_recall_chart(analysis), charts.threshold_chart(analysis)])),
        "ap50_name": score_name(report.metrics, analysis.geometry, "AP50"),
        "frame": frame_of(analysis),
        "plates": pictures.plates,
        "faulty_images": len(set(analysis.faults.images.tolist())),
        "class_choices": {index: analysis.classes.names[index] for index in sorted({int(cell[0]) for cell in cells})},
        "mistakes": [mistake(analysis, suspect) for suspect in analysis.suspects[:MOST_LISTED]],
        "close_up_frame": CLOSE_UP,
        "close_ups": sorted(pictures.close_ups.items()),
    }
