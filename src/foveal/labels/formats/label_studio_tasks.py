"""Label Studio's tasks, from its full JSON, JSON-MIN or CSV, and the images that they name."""

import base64
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from foveal.core.errors import InputError, first_few
from foveal.labels.findings import Finding
from foveal.labels.intake.documents import decode_json, read_json, validating
from foveal.labels.intake.folder import name_of, suffix_of
from foveal.labels.intake.rows import table_rows
from foveal.labels.intake.text import read_text
from foveal.media.images import IMAGE_SUFFIXES


class Result(msgspec.Struct):
    value: dict[str, Any] = {}
    id: str | int | None = None
    to_name: str | None = None
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None
    parent: str | int | None = msgspec.field(default=None, name="parentID")


class Annotation(msgspec.Struct):
    result: list[Result] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None
    created_at: str | float | None = None
    updated_at: str | float | None = None

    def precedence(self) -> tuple[bool, str]:
        return bool(self.ground_truth), str(self.updated_at or self.created_at or "")


class Task(msgspec.Struct):
    data: dict[str, Any]
    id: str | int | None = None
    annotations: list[Annotation] | None = None
    completions: list[Annotation] | None = None
    """What annotations were called before version 1."""
    predictions: list[Annotation | int] | None = None
    """An export may hold only their ids."""

    def submitted(self) -> list[Annotation]:
        return [one for one in self.annotations or self.completions or () if not (one.was_cancelled or one.skipped)]

    def predicted(self) -> list[Annotation]:
        return [one for one in self.predictions or () if isinstance(one, Annotation)]


def read_tasks(file: str, findings: list[Finding]) -> list[Task]:
    shape: Any = list[dict[str, Any]] | dict[str, Any]
    document: Any = read_json(file, shape, findings) if suffix_of(file) == ".json" else _read_table(file, findings)
    records = document if isinstance(document, list) else [document]
    # A target storage gets a file for each annotation, which holds its task.
    records = [{**one["task"], "annotations": [one]} if isinstance(one.get("task"), dict) else one for one in records]
    if not any(isinstance(record.get("data"), dict) for record in records):
        records = _from_minimal(records)
    with validating(file):
        return msgspec.convert(records, list[Task], strict=False)


def image_path(task: Task, results: list[Result], file: str, place: str) -> str:
    """Under whichever key of the task's data the project keeps it."""
    paths = {key: _path_in(value) for key, value in task.data.items() if isinstance(value, str)}
    images = {key: path for key, path in paths.items() if suffix_of(path) in IMAGE_SUFFIXES}
    images = images or {key: path for key, path in paths.items() if key in ("image", "img") and len(path) < 4096}
    drawn_on = {result.to_name for result in results if result.value} - {None}
    if len(drawn_on) < 2 and (key := next((key for key in (*drawn_on, "image") if key in images), None)):
        return images[key]
    if len({name_of(path) for path in images.values()}) != 1:
        cause = (
            f"has several images, in {first_few(map(repr, images))}" if images else "has no key that names one image"
        )
        raise InputError(cause, "Export a project that has one image file in each task.", file, place)
    return max(images.values(), key=len)


def _path_in(address: str) -> str:
    """Label Studio serves local files as `?d=PATH`, and those in cloud storage as `?fileuri=BASE64`."""
    if served := re.search(r"[?&](d|fileuri)=([^&]*)", address):
        with suppress(ValueError):
            path = unquote(served[2])
            return path if served[1] == "d" else base64.urlsafe_b64decode(path + "==").decode()
    return unquote(re.split("[?#]", address)[0]) if re.match("https?://", address) else address


def _read_table(file: str, findings: list[Finding]) -> list[dict[str, Any]]:
    """As JSON-MIN, whose lists of regions are the table's cells."""
    rows = dict(table_rows(read_text(file, findings), file, lambda names: {"id", "annotationid"} & {*names}))
    controls, records = {name for row in rows.values() for name, cell in row.items() if cell.startswith("[{")}, []
    for line, row in rows.items():
        with validating(file, f"line {line}"):
            lists = {name: decode_json(row[name].encode() or b"[]", list[Any]) for name in sorted(controls)}
        records.append(
            row | lists | {"annotation_id": row.get("annotationid", True), "updated_at": row.get("updatedat")}
        )
    return records


def _from_minimal(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """JSON-MIN has a record for each annotation, in which the task's data and the lists of regions lie side by side."""
    tasks: dict[object, dict[str, Any]] = defaultdict(lambda: {"annotations": []})
    for index, record in enumerate(records):
        data = {key: value for key, value in record.items() if isinstance(value, str)}
        task = tasks[str(record.get("id", [index]))]
        task |= {"id": record.get("id"), "data": data}
        regions = [v for values in record.values() if isinstance(values, list) for v in values if isinstance(v, dict)]
        if regions or record.get("annotation_id", True):
            sizes = ("original_width", "original_height")
            results = [{"value": region, **{key: region.get(key) for key in sizes}} for region in regions]
            task["annotations"].append({"result": results, "updated_at": data.get("updated_at")})
    return list(tasks.values())
