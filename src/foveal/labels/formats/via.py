"""VGG Image Annotator: a project of any version, or what versions 1 and 2 export as JSON or CSV."""

import math
import re
from typing import Any

import msgspec

from foveal.core.errors import InputError, first_few, first_line
from foveal.labels.findings import Code
from foveal.labels.formats.via_projects import Project, project_entries
from foveal.labels.intake.documents import REPAIR, read_json, validating
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.numbers import nulls_as_nan
from foveal.labels.intake.rows import table_rows
from foveal.labels.intake.shapes import ellipse_ring
from foveal.labels.intake.text import read_head, read_text

_CLASS_KEYS = ("class", "label", "category", "class_name", "object", "type", "name", "names")
_UNNAMED = "object"
_COLUMNS = ("filename", "regionshapeattributes", "regionattributes")
_AS_JSON = "Export the labels again, as JSON."


class _Shape(msgspec.Struct, gc=False):
    name: str = ""
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    cx: float = math.nan
    cy: float = math.nan
    r: float = math.nan
    rx: float = math.nan
    ry: float = math.nan
    theta: float = 0
    all_points_x: list[float] = []
    all_points_y: list[float] = []


class _Region(msgspec.Struct, gc=False):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] = {}


class _Entry(msgspec.Struct, gc=False):
    filename: str
    regions: list[_Region | None] | dict[str, _Region | None] = []

    def listed(self) -> list[_Region]:
        return list(filter(None, self.regions.values() if isinstance(self.regions, dict) else self.regions))


def find(draft: Draft) -> list[str]:
    marks = (
        r'"_via_img_metadata"|"_via_settings"|"filename"\s*:[^{]*"regions"|region_shape_attributes|"shape_attributes"'
        r'|"vid_list"|"anchor_id"\s*:\s*"file'
    )
    files = [
        file for file in draft.folder.candidates(".json", ".csv") if re.search(marks, read_head(file, 8192).lower())
    ]
    return [file for file in files if file.lower().endswith(".json")] or files


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "region"
    entries = {file: _read_entries(draft, file) for file in files}
    key = _class_key(files[0], [region for listed in entries.values() for e in listed for region in e.listed()])
    if key is None:
        draft.report(Code.CLASS_NAMES_MISSING, None, f"the regions have no attributes, so all are {_UNNAMED!r}")
    for file, listed in entries.items():
        split = draft.folder.split_of(file, by_name=True)
        for entry in listed:
            image = draft.add_image(file, entry.filename, split, listed=True, labelled=bool(entry.listed()))
            for row, region in enumerate(entry.listed(), 1):
                _read_region(draft, image, row, region, key)


def _read_entries(draft: Draft, file: str) -> list[_Entry]:
    with validating(file):
        if file.lower().endswith(".csv"):
            return msgspec.convert(_read_csv(draft, file), list[_Entry], strict=False)
        entries = read_json(file, dict[str, msgspec.Raw], draft.findings)
        if "file" in entries and "metadata" in entries:
            return msgspec.convert(project_entries(read_json(file, Project, []), file), list[_Entry])
        if project := entries.get("_via_img_metadata"):
            entries = msgspec.json.decode(project, type=dict[str, msgspec.Raw])
        return [msgspec.json.decode(entry, type=_Entry, strict=False) for entry in entries.values()]


def _read_csv(draft: Draft, file: str) -> list[dict[str, Any]]:
    regions: dict[str, list[dict[str, Any]]] = {}
    for line, row in table_rows(read_text(file, draft.findings), file, lambda names: {*_COLUMNS} <= {*names}):
        try:
            shape, attributes = (msgspec.json.decode(row[name]) for name in _COLUMNS[1:])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"is damaged ({first_line(error)})", _AS_JSON, file, f"line {line}") from error
        listed = regions.setdefault(row["filename"], [])
        listed += [{"shape_attributes": shape, "region_attributes": attributes}] if shape else []
    if not regions:
        raise InputError("has no rows under filename, region_shape_attributes and region_attributes", _AS_JSON, file)
    return [{"filename": name, "regions": listed} for name, listed in regions.items()]


def _class_key(file: str, regions: list[_Region]) -> str | None:
    """Which of the user's attributes is the class."""
    keys = {key.lower(): key for region in regions for key, value in region.region_attributes.items() if value != ""}
    usual = [keys[key] for key in _CLASS_KEYS if key in keys]
    if len(keys) > 1 and not usual:
        cause = f"any of the attributes {first_few(map(repr, keys.values()))} could be the class"
        raise InputError(cause, "Rename the one that is to `class`.", file)
    return next(iter(usual or keys.values()), None)


def _read_region(draft: Draft, image: int, row: int, region: _Region, key: str | None) -> None:
    entry = draft.images[image]
    place = f"region {row} of {entry.written!r}"
    with validating(entry.label_file, place):
        shape = msgspec.convert(nulls_as_nan(region.shape_attributes), _Shape, strict=False)
    if shape.name not in ("rect", "circle", "ellipse", "polygon"):
        return draft.report(Code.SHAPE_SKIPPED, entry.label_file, f"{place}: a {shape.name or 'nameless shape'}")
    value = _UNNAMED if key is None else region.region_attributes.get(key)
    # A checkbox attribute maps each ticked option to true.
    names = [name for name, ticked in value.items() if ticked] if isinstance(value, dict) else [value]
    if len(names) != 1 or not isinstance(names[0], str | int) or not str(names[0]).strip():
        raise InputError(f"its {key!r} is not one class", "Give each region one.", entry.label_file, place)
    label = draft.label(str(names[0]), entry.label_file)
    if shape.name == "rect":
        return draft.add_object(image, label, row, (shape.x, shape.y, shape.x + shape.width, shape.y + shape.height))
    if shape.name != "polygon":
        radii = (shape.r, shape.r) if shape.name == "circle" else (shape.rx, shape.ry)
        ring = ellipse_ring(shape.cx, shape.cy, *radii, math.degrees(shape.theta % math.tau))
    elif len(shape.all_points_x) == len(shape.all_points_y):
        ring = [value for point in zip(shape.all_points_x, shape.all_points_y, strict=True) for value in point]
    else:
        raise InputError("a polygon has more x than y values, or fewer", REPAIR, entry.label_file, place)
    return draft.add_object(image, label, row, rings=[ring])
