"""The shapes of CVAT's XML, in images and on tracks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.masks import Polygons, Rle, placed_rle
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.numbers import coordinate, number
from foveal.labels.intake.shapes import box_around, ellipse_ring, turned_box
from foveal.labels.output.formatting import decimal
from foveal.labels.output.outlines import cropped

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
ENCLOSING = (*_ATTRIBUTES, "polygon")


@dataclass(frozen=True)
class Shape:
    kind: str
    values: list[float]
    degrees: float
    runs: str

    @classmethod
    def parse(cls, element: Element, file: str, place: str) -> "Shape":
        if element.tag == "polygon":
            values = _points(element, file, place)
        else:
            read = number if element.tag == "mask" else coordinate
            values = [read(element.get(key), key, file, place) for key in _ATTRIBUTES[element.tag]]
        degrees = coordinate(element.get("rotation") or "0", "rotation", file, place)
        return cls(element.tag, values, degrees, element.get("rle", ""))

    def towards(self, other: "Shape", share: float) -> "Shape":
        """Masks, and polygons whose points do not pair up, stay as they are."""
        if self.kind != other.kind or self.kind == "mask" or len(self.values) != len(other.values):
            return self
        if math.isnan(sum(other.values) + other.degrees):
            return self
        values = [start + share * (end - start) for start, end in zip(self.values, other.values, strict=True)]
        turn = (other.degrees - self.degrees + 180) % 360 - 180
        return replace(self, values=values, degrees=self.degrees + share * turn)


def add_shapes(draft: Draft, image: int, label: int, row: int, shapes: list[Shape], track_id: int = -1) -> None:
    """One object: a shape, several polygons, or either kind of outline with its box."""
    box = rle = None
    rings: list[list[float]] = []
    for shape in shapes:
        if shape.kind == "polygon":
            rings.append(shape.values)
        elif shape.kind == "ellipse":
            x, y, radius_x, radius_y = shape.values
            rings.append(ellipse_ring(x, y, radius_x, radius_y, shape.degrees))
        elif shape.kind == "mask":
            rle = _read_mask(draft, image, row, shape)
        else:
            box = turned_box(draft, image, row, shape.values, shape.degrees)
    draft.add_object(image, label, row, box, rings, rle, track_id=track_id)


def fields_of(shape: Element) -> dict[str, str | None]:
    return {"occluded": shape.get("occluded")} | {
        field.get("name", ""): field.text for field in shape.findall("attribute")
    }


def box_skeletons(root: Element, file: str) -> int:
    """Turns each skeleton into the box around its points, unless other shapes give the objects. Returns how many."""
    skeletons = root.findall("*/skeleton")
    if not skeletons or any(root.find(f"*/{tag}") is not None for tag in ENCLOSING):
        return 0
    for skeleton in skeletons:
        shown = [point for point in skeleton.findall("points") if point.get("outside") != "1"]
        values = [value for point in shown for value in _points(point, file, f"skeleton {skeleton.get('label', '')}")]
        skeleton.tag = "box"
        skeleton.attrib |= dict(zip(_ATTRIBUTES["box"], map(str, box_around(values or [math.nan])), strict=True))
        skeleton.attrib |= {} if values else {"outside": "1"}
    return len(skeletons)


def written_shapes(box: list[float], mask: Polygons | Rle | None) -> Iterator[Element]:
    if isinstance(mask, Polygons):
        for ring in mask.rings:
            yield Element("polygon", points=";".join(f"{decimal(x)},{decimal(y)}" for x, y in ring.tolist()))
    elif mask is None:
        yield Element("box", dict(zip(_ATTRIBUTES["box"], map(decimal, box), strict=True)))
    else:
        patch, left, top = cropped(mask)
        runs = np.diff(np.flatnonzero(np.diff(patch.ravel(), prepend=False)), prepend=0, append=patch.size)
        place = dict(zip(_ATTRIBUTES["mask"], map(str, (left, top, *patch.shape[::-1])), strict=True))
        yield Element("mask", place, rle=", ".join(map(str, runs.tolist())))


def _points(element: Element, file: str, place: str) -> list[float]:
    points = [point.split(",") for point in element.get("points", "").split(";") if point.strip()]
    if any(len(point) != 2 for point in points):
        raise InputError("a shape's points are not x,y;x,y;...", REPAIR, file, place)
    return [coordinate(value, "a point", file, place) for point in points for value in point]


def _read_mask(draft: Draft, image: int, row: int, shape: Shape) -> Rle:
    """Runs go along the rows of the mask's own box, and start with background."""
    file, place, size = draft.images[image].label_file, f"{draft.row_noun} {row}", draft.size_so_far(image)
    left, top, width, height = map(round, shape.values)
    if size is None:
        raise InputError("a mask needs its image's width and height", REPAIR, file, place)
    if not (0 < height <= size[0] + 1 and 0 < width <= size[1] + 1):
        raise draft.wrong_mask_size(image, (height, width), size)
    runs = [int(number(run, "a run length", file, place)) for run in shape.runs.split(",")]
    if min(runs) < 0 or sum(runs) != width * height:
        raise InputError(f"a mask's run lengths do not add up to its {width} x {height} box", REPAIR, file, place)
    return placed_rle((np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(height, width), left, top, *size)
