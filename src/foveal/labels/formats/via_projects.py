"""A project of VGG Image Annotator 3, put in the form that versions 1 and 2 export."""

from typing import Any

import msgspec

from foveal.core.errors import InputError

_IMAGE = 2
_SIZED = {
    2: ("rect", "x", "y", "width", "height"),
    3: ("circle", "cx", "cy", "r"),
    4: ("ellipse", "cx", "cy", "rx", "ry"),
}
_POLYGON, _EXTREME_RECTANGLE, _EXTREME_CIRCLE = 7, 8, 9
_OTHERS = {1: "point", 5: "line", 6: "polyline"}


class _Attribute(msgspec.Struct):
    aname: str
    options: dict[str, str] = {}


class _File(msgspec.Struct):
    fname: str
    type: int = _IMAGE


class _View(msgspec.Struct):
    fid_list: list[str | int]


class _Region(msgspec.Struct):
    vid: str | int
    xy: list[float] = []
    """The kind of shape, then its numbers."""
    av: dict[str, str | int] = {}


class Project(msgspec.Struct):
    file: dict[str, _File]
    metadata: dict[str, _Region]
    attribute: dict[str, _Attribute] = {}
    view: dict[str, _View] = {}


def project_entries(project: Project, file: str) -> list[dict[str, Any]]:
    if any(listed.type != _IMAGE for listed in project.file.values()):
        raise InputError("is a VIA project of video or audio, which Foveal does not read", "Label images.", file)
    regions: dict[str, list[dict[str, Any]]] = {key: [] for key in project.file}
    for key, region in project.metadata.items():
        view = project.view.get(str(region.vid), _View([region.vid])).fid_list
        if region.xy:
            if len(view) != 1 or str(view[0]) not in regions:
                raise InputError("is not on one of the project's images", "Remove it.", file, f"region {key!r}")
            named = [(project.attribute[name], value) for name, value in region.av.items() if name in project.attribute]
            attributes = {attribute.aname: _value(attribute, str(value)) for attribute, value in named}
            regions[str(view[0])].append({"shape_attributes": _shape(*region.xy), "region_attributes": attributes})
    return [{"filename": project.file[key].fname, "regions": listed} for key, listed in regions.items()]


def _value(attribute: _Attribute, value: str) -> str | dict[str, bool]:
    """Options are saved as their ids, with commas between those that are ticked."""
    if attribute.options and value:
        return {attribute.options.get(option, option): True for option in value.split(",")}
    return value


def _shape(kind: float, *values: float) -> dict[str, Any]:
    xs, ys = list(values[::2]), list(values[1::2])
    if kind in _SIZED:
        name, *keys = _SIZED[int(kind)]
        return {"name": name, **dict(zip(keys, values, strict=False))}
    if kind == _POLYGON:
        return {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
    if kind == _EXTREME_RECTANGLE and ys:
        return _shape(2, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    if kind == _EXTREME_CIRCLE and len(values) == 6:
        first, second, third = map(complex, xs, ys)
        u, v = second - first, third - first
        if cross := (u.conjugate() * v).imag:
            to_centre = u * v * (u - v).conjugate() / (2j * cross)
            return _shape(3, (first + to_centre).real, (first + to_centre).imag, abs(to_centre))
    return {"name": _OTHERS.get(int(kind), "")}
