"""The shapes of CVAT's XML, in images and on tracks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.masks import Polygons, Rle, placed_rle
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.numbers import coordinate, number
from foveal.labels.intake.points import HIDDEN, UNLABELLED, VISIBLE, Points
from foveal.labels.intake.shapes import box_around, centred_box, ellipse_ring, turned
from foveal.labels.output.formatting import decimal
from foveal.labels.output.outlines import cropped

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
ENCLOSING = (*_ATTRIBUTES, "polygon")
POINTED = ("skeleton", "points")


@dataclass(frozen=True)
class Shape:
    kind: str
    values: list[float]
    """Of points, x, y and a visibility for each."""
    degrees: float = 0
    runs: str = ""
    names: tuple[str, ...] = ()
    """Of a skeleton's points."""

    @classmethod
    def parse(cls, element: Element, file: str, place: str) -> "Shape":
        if element.tag in POINTED:
            parts = element.findall("points") if element.tag == "skeleton" else [element]
            listed = [(part, at) for part in parts for at in np.reshape(_points(part, file, place), (-1, 2)).tolist()]
            values = [value for part, at in listed for value in (*at, _visibility(part))]
            return cls(element.tag, values, names=tuple(clean_name(part.get("label", "")) for part, _ in listed))
        if element.tag == "polygon":
            values = _points(element, file, place)
        else:
            read = number if element.tag == "mask" else coordinate
            values = [read(element.get(key), key, file, place) for key in _ATTRIBUTES[element.tag]]
        degrees = coordinate(element.get("rotation") or "0", "rotation", file, place)
        return cls(element.tag, values, degrees, element.get("rle", ""))

    @property
    def bounds(self) -> Sequence[float]:
        """Of a box."""
        return box_around(turned(self.values, self.degrees))

    def towards(self, other: "Shape", share: float) -> "Shape":
        """Masks, and polygons whose points do not pair up, stay as they are."""
        if (
            (self.kind, self.names) != (other.kind, other.names)
            or self.kind == "mask"
            or len(self.values) != len(other.values)
        ):
            return self
        if math.isnan(sum(other.values) + other.degrees):
            return self
        values = [start + share * (end - start) for start, end in zip(self.values, other.values, strict=True)]
        if self.kind in POINTED:
            values[2::3] = self.values[2::3]
        turn = (other.degrees - self.degrees + 180) % 360 - 180
        return replace(self, values=values, degrees=self.degrees + share * turn)


def add_shapes(
    draft: Draft, image: int, label: int, row: int, shapes: list[Shape], track_id: int, keypoints: Points | None
) -> None:
    """One object: a shape, several polygons, either kind of outline with its box, or keypoints alone."""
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
            box = turned(shape.values, shape.degrees)
    draft.add_object(image, label, row, box, rings, rle, track_id=track_id, keypoints=keypoints)


def fields_of(shape: Element) -> dict[str, str | None]:
    return {"occluded": shape.get("occluded")} | {
        field.get("name", ""): field.text for field in shape.findall("attribute")
    }


def is_outside(element: Element) -> bool:
    """A skeleton is if all its points are."""
    is_marked = element.get("outside", "0").lower() in ("1", "true")
    return is_marked or (element.tag == "skeleton" and all(map(is_outside, element.findall("points"))))


def _visibility(point: Element) -> int:
    return UNLABELLED if is_outside(point) else HIDDEN if point.get("occluded") == "1" else VISIBLE


def written_shapes(box: list[float], mask: Polygons | Rle | None, rotated: list[float]) -> Iterator[Element]:
    """The mask first. `rotated` is all zeros where the object has no rotated box."""
    if isinstance(mask, Polygons):
        for ring in mask.rings:
            yield Element("polygon", points=";".join(f"{decimal(x)},{decimal(y)}" for x, y in ring.tolist()))
    elif mask is not None:
        patch, left, top = cropped(mask)
        runs = np.diff(np.flatnonzero(np.diff(patch.ravel(), prepend=False)), prepend=0, append=patch.size)
        place = dict(zip(_ATTRIBUTES["mask"], map(str, (left, top, *patch.shape[::-1])), strict=True))
        yield Element("mask", place, rle=", ".join(map(str, runs.tolist())))
    if any(rotated) or mask is None:
        edges = centred_box(*rotated[:4]) if any(rotated) else box
        turn = {"rotation": decimal(math.degrees(rotated[4]) % 360, 4)} if rotated[4] else {}
        yield Element("box", dict(zip(_ATTRIBUTES["box"], map(decimal, edges), strict=True)) | turn)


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
