"""CVAT's skeletons: the labels that describe them, and the boxes that they belong to."""

import math
import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from foveal.geometry.arrays import Floats
from foveal.geometry.boxes import box_intersections, box_ious
from foveal.geometry.skeleton import Skeleton
from foveal.labels.findings import Code
from foveal.labels.formats.cvat_shapes import POINTED, Shape, add_shapes
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.points import HIDDEN, LoosePoint, Point, Points, numbered
from foveal.labels.intake.shapes import box_of_keypoints
from foveal.labels.intake.skeletons import declare_points, describe_points
from foveal.labels.output.formatting import decimal, text_elements

BOX_SUFFIX = " box"
"""A skeleton's label takes no other shape, so its class's boxes and outlines are written under a second one."""
_BOX_ENDING = re.compile(r"(?i)[ _-]b?box$")
_ENDING = re.compile(r"(?i)[ _-](b?box|pose|skeleton|keypoints|kpts?|points)$")
_MOSTLY_INSIDE = 0.7


@dataclass
class Drawn:
    """The shapes of an object in one image, or some points that may belong to one."""

    label: str
    row: int
    group: str
    shapes: list[Shape]
    track_id: int = -1
    points: list["Drawn"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.shapes[0].kind

    def as_points(self) -> list[Point]:
        """A shape of plain points has one name for them all."""
        shape = self.shapes[0]
        count = len(shape.values) // 3
        names = shape.names if self.kind == "skeleton" else (self.label,) if count == 1 else numbered(count)
        return [Point(name, *shape.values[3 * at : 3 * at + 3]) for at, name in enumerate(names)]


class Labels:
    """Those of one file."""

    def __init__(self, draft: Draft, file: str, root: Element) -> None:
        self._draft, self._file = draft, file
        self._listed = grouped(root.findall("meta/*/labels/label[name]"), lambda label: label.findtext("parent") or "")
        self._tops = {label.findtext("name", ""): label for label in self._listed.get("", [])}
        self._skeletons = {name: self._described(name) for name in self._tops if name in self._listed}
        self._declared: set[tuple[int, str]] = set()

    def declare_unused(self) -> None:
        """Labels that name points, or the points of another class, are no classes."""
        lent = {name for _, name in self._declared}
        for name, label in self._tops.items():
            if self._draft.legacy_shapes or not (name in lent or label.findtext("type") == "points"):
                self._number(name)

    def add_objects(self, image: int, drawn: list[Drawn]) -> None:
        owners = [one for one in drawn if one.kind not in POINTED]
        by_group, rest = grouped(owners, lambda one: one.group), list[Drawn]()
        for one in (one for one in drawn if one.kind in POINTED):
            fellows = by_group.get(one.group, []) if one.group != "0" else []
            has_room = len(fellows) == 1 and not any("skeleton" in (one.kind, had.kind) for had in fellows[0].points)
            (fellows[0].points if has_room else rest).append(one)
        for one in _without_owner(rest, owners):
            if one.kind == "skeleton":
                owners.append(Drawn(one.label, one.row, one.group, [], one.track_id, [one]))
            elif len(points := one.as_points()) == 1:
                self._draft.loose_points.append(LoosePoint(image, one.row, points[0]))
            else:
                self._draft.report_object(Code.SHAPE_SKIPPED, image, one.row, f"points labelled {one.label!r}")
        for one in owners:
            label, points = self._number(one.label), [point for part in one.points for point in part.as_points()]
            for part in one.points:
                if (label, part.label) not in self._declared and (skeleton := self._skeletons.get(part.label)):
                    declare_points(self._draft, self._file, label, skeleton)
                self._declared.add((label, part.label))
            keypoints = Points.named(points) if points else None
            add_shapes(self._draft, image, label, one.row, one.shapes, one.track_id, keypoints)

    def _number(self, name: str) -> int:
        return self._draft.label(own if (own := _BOX_ENDING.sub("", name)) in self._skeletons else name, self._file)

    def _described(self, name: str) -> Skeleton | None:
        """The links are in a drawing, whose nodes count the points from 1 unless they name them."""
        names = [label.findtext("name", "") for label in self._listed[name]]
        drawing = self._tops[name].findtext("svg") or ""
        tags = [dict(re.findall(r'data-([\w-]+)="([^"]*)"', tag)) for tag in re.findall(r"<[^<>]*>", drawing)]
        nodes = {tag.get("node-id"): names.index(own) + 1 for tag in tags if (own := tag.get("label-name")) in names}
        ends = [(tag["node-from"], tag.get("node-to")) for tag in tags if "node-from" in tag]
        return describe_points(self._draft, self._file, names, [[nodes.get(end, end) for end in link] for link in ends])


def _without_owner(points: list[Drawn], owners: list[Drawn]) -> list[Drawn]:
    """The others go to the box that fits them best, among those with a label such as `cat` for `cat_pose`."""
    boxes = [one for one in owners if one.kind == "box" and not one.points]
    if not (points and boxes):
        return points
    extents = np.array([box_of_keypoints(one.shapes[0].values) or [0] * 4 for one in points], float)
    extents += [-0.5, -0.5, 0.5, 0.5]
    frames = np.array([one.shapes[0].bounds for one in boxes], float)
    fits = box_intersections(extents, frames) >= _MOSTLY_INSIDE * np.diag(box_intersections(extents, extents))[:, None]
    stems = ([_ENDING.sub("", one.label).casefold() for one in part] for part in (points, boxes))
    overlaps = np.where(fits & np.equal.outer(*stems), box_ious(extents, frames), 0)
    left = dict(enumerate(points))
    while overlaps.max() > 0:
        at, owner = np.unravel_index(overlaps.argmax(), overlaps.shape)
        boxes[owner].points.append(left.pop(int(at)))
        overlaps[at] = overlaps[:, owner] = 0
    return list(left.values())


def written_labels(labels: Element, name: str, skeleton: Skeleton) -> Element:
    """Adds a skeleton's label and those of its points, and returns the first. Its drawing has them on a circle."""
    angles = [2 * math.pi * at / len(skeleton) for at in range(len(skeleton))]
    places = [(decimal(50 + 40 * math.sin(angle)), decimal(50 - 40 * math.cos(angle))) for angle in angles]
    drawing = []
    for start, end in skeleton.links:
        marks = {"data-type": "edge", "data-node-from": str(start + 1), "data-node-to": str(end + 1)}
        ends = dict(zip(("x1", "y1", "x2", "y2"), places[start] + places[end], strict=True))
        drawing.append(Element("line", ends | marks))
    for number, (point, (x, y)) in enumerate(zip(skeleton.names, places, strict=True), 1):
        marks = {"data-type": "element node", "data-element-id": str(number), "data-node-id": str(number)}
        drawing.append(Element("circle", {"r": "1.5", "cx": x, "cy": y, **marks, "data-label-name": point}))
    svg = "".join(tostring(part, encoding="unicode", short_empty_elements=False) for part in drawing)
    text_elements(label := SubElement(labels, "label"), name=name, type="skeleton", svg=svg)
    for point in skeleton.names:
        text_elements(SubElement(labels, "label"), name=point, type="points", parent=name)
    return label


def written_skeleton(names: tuple[str, ...], points: Floats, box: list[float]) -> Element:
    """`points` are (K, 3). CVAT wants a place even for one that is outside, which gets the box's centre."""
    skeleton, centre = Element("skeleton"), [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]
    for name, (*place, seen) in zip(names, points.tolist(), strict=True):
        flags = {"outside": str(int(not seen)), "occluded": str(int(seen == HIDDEN))}
        SubElement(skeleton, "points", flags, label=name, points=",".join(map(decimal, place if seen else centre)))
    return skeleton
