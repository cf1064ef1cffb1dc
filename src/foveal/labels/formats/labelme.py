"""LabelMe: a JSON file of shapes for each image."""

import base64
import hashlib
import io
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.geometry import KEYPOINTS, MASKS, ROTATED_BOXES
from foveal.geometry.arrays import Bools, Floats
from foveal.geometry.masks import Polygons, Rle, placed_rle
from foveal.geometry.rotated import corners_of
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code
from foveal.labels.groups import grouped
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR, read_json
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import stem_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.per_image import files_per_image, own_image
from foveal.labels.intake.points import HIDDEN, VISIBLE, LoosePoint, Point, Points
from foveal.labels.intake.shapes import box_around, ellipse_ring
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import rounded
from foveal.labels.output.outlines import cropped
from foveal.labels.output.points import class_points
from foveal.media.cache import cache_folder
from foveal.media.images import open_image

HOLDS = Holds(geometries=(MASKS, ROTATED_BOXES, KEYPOINTS), scores=True)
_BOXES, _OUTLINES = ("rectangle", "rotation", "oriented_rectangle"), ("polygon", "circle", "mask")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float | None, float | None]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: bytes | None = None
    score: float | None = None
    difficult: bool | None = None
    flags: Any = None
    attributes: Any = None
    description: Any = None

    @property
    def values(self) -> list[float]:
        """x, y, x, y, ..."""
        return [math.nan if value is None else value for point in self.points for value in point]

    @property
    def box(self) -> Sequence[float]:
        """A rectangle's, or its corners if it is rotated."""
        values = self.values
        is_plain = self.shape_type == "rectangle" and len(set(values)) <= 4
        return values if len(values) == 8 and not is_plain else box_around(values)

    @property
    def point(self) -> Point:
        flags = self.flags if isinstance(self.flags, dict) else {}
        is_hidden = self.difficult or flags.get("occluded") or flags.get("hidden")
        x, y, *_ = self.values
        return Point(clean_name(str(self.label)), x, y, HIDDEN if is_hidden else VISIBLE)


_Group = list[tuple[int, _Shape]]
"""Shapes with their numbers in the file."""


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def find(draft: Draft) -> list[str]:
    return files_per_image(draft, draft.folder.candidates(".json"), lambda h: '"shapes"' in h or '"imageData"' in h)


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "shape"
    attributes, unboxed, boxed = Attributes(), [], False
    for file in files:
        document, split = read_json(file, _File, draft.findings), draft.folder.split_of(file)
        name, match = own_image(draft, file, document.image_path or "", split)
        if match is None and document.image_data:
            match = _unpack_image(draft, file, document.image_data)
        size = (document.image_height or 0, document.image_width or 0)
        image = draft.add_image(file, name, split, size, match)
        unboxed += [(image, group) for group in _read_shapes(draft, image, document.shapes, attributes)]
        boxed |= any(shape.shape_type in (*_BOXES, *_OUTLINES) for shape in document.shapes)
    _add_unboxed_points(draft, unboxed, boxed)
    draft.findings += attributes.findings(None)


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        for index, name in output.put_images(split, split_name):
            objects, shapes = split.objects(index), []
            columns = rounded(objects.boxes), objects.column(MASKS), objects.column(ROTATED_BOXES)
            points = class_points(objects)
            for row, (box, mask, rotated) in enumerate(zip(*columns, strict=True)):
                score = {} if objects.scores is None else {"score": round(float(objects.scores[row]), 5)}
                common = {"label": dataset.class_map.names[objects.classes[row]], "flags": {}, **score}
                parts = [common | part for part in _written_shapes(box, mask, rotated)]
                parts += _written_points(*points[row]) if points else []
                shapes += [part | {"group_id": row + 1 if len(parts) > 1 else None} for part in parts]
            height, width = split.sizes[index].tolist()
            image = {"imagePath": name, "imageData": None, "imageHeight": height, "imageWidth": width}
            document = msgspec.json.encode({"version": "5.5.0", "flags": {}, "shapes": shapes, **image})
            output.put(f"{split_name}/{stem_of(name)}.json", msgspec.json.format(document))


def _unpack_image(draft: Draft, file: str, data: str) -> Match:
    try:
        content = base64.b64decode(data)
    except ValueError as error:
        raise InputError("its imageData is damaged", "Put the image beside it.", file) from error
    with open_image(file, content) as image:
        suffix = {"JPEG": "jpg", "MPO": "jpg"}.get(image.format or "", image.format or "").lower()
    path = cache_folder("embedded") / hashlib.sha256(content).hexdigest()[:16] / f"{stem_of(file)}.{suffix}"
    if not path.exists():
        write_atomically(path, content)
    draft.report(Code.IMAGE_EXTRACTED, file, f"its imageData is now {path}")
    return Match(path.as_posix(), (0,))


def _read_shapes(draft: Draft, image: int, shapes: list[_Shape], attributes: Attributes) -> list[_Group]:
    """Returns the groups of points that have no one object to belong to."""
    groups: dict[object, _Group] = {}
    points: dict[object, _Group] = {}
    for row, shape in enumerate(shapes, 1):
        kind = shape.shape_type = (shape.shape_type or "polygon").strip().lower()
        if (
            kind not in (*_BOXES, *_OUTLINES, "point")
            or shape.label in ("__ignore__", "_background_")
            or not shape.points
        ):
            draft.report_object(Code.SHAPE_SKIPPED, image, row, f"a {kind} labelled {shape.label!r}")
        elif kind == "point":
            points.setdefault((row,) if shape.group_id is None else shape.group_id, []).append((row, shape))
        elif not all(abs(value) < 1e15 for value in shape.values):
            draft.report_object(Code.BOX_INVALID, image, row, f"{shape.label!r} has a point that is no usable number")
        else:
            groups.setdefault(row if shape.group_id is None else (shape.label, shape.group_id), []).append((row, shape))
    objects: list[_Group] = []
    for group in groups.values():
        rectangles = [entry for entry in group if entry[1].shape_type in _BOXES]
        outlines = [entry for entry in group if entry[1].shape_type in _OUTLINES]
        # One rectangle is the box of its group's outlines. Several are objects of their own.
        objects += filter(None, [group] if len(rectangles) < 2 else [*([entry] for entry in rectangles), outlines])
    by_group = grouped(objects, lambda parts: parts[0][1].group_id)
    for parts in objects:
        row, first = parts[0]
        own = points.pop(first.group_id, None) if len(by_group[first.group_id]) == 1 else None
        _add_object(draft, image, row, [shape for _, shape in parts], _keypoints(own) if own else None, attributes)
    return list(points.values())


def _keypoints(group: _Group) -> Points:
    return Points.named([shape.point for _, shape in group])


def _add_unboxed_points(draft: Draft, groups: list[tuple[int, _Group]], boxed: bool) -> None:
    """In a set with no boxes, each group of points is an object. Otherwise a point may belong to a box around it."""
    for image, group in groups:
        if boxed or len(group) == 1:
            draft.loose_points += [LoosePoint(image, row, shape.point) for row, shape in group]
            continue
        if "object" not in draft.labels:
            draft.report(Code.CLASS_NAMES_MISSING, None, "the points have no rectangles, so each group is an 'object'")
        label = draft.label("object", draft.images[image].label_file)
        draft.add_object(image, label, group[0][0], keypoints=_keypoints(group))


def _add_object(
    draft: Draft, image: int, row: int, shapes: list[_Shape], points: Points | None, attributes: Attributes
) -> None:
    first, box, rings, patches = shapes[0], None, [], []
    for shape in shapes:
        if shape.shape_type in _BOXES:
            box = shape.box
        elif shape.shape_type == "mask":
            patches.append(shape)
        elif shape.shape_type == "circle":
            radius = math.dist(centre := shape.values[:2], shape.values[-2:])
            rings.append(ellipse_ring(centre[0], centre[1], radius, radius))
        else:
            rings.append(shape.values)
    rle = _union(draft, image, row, patches, rings) if patches else None
    label = draft.label(str(first.label), draft.images[image].label_file)
    score = math.nan if first.score is None else first.score
    # A group of one box joins nothing: trackers' tools keep an identity there.
    is_alone = box and len(shapes) == 1 and not points
    fields = {"description": first.description, "group_id": first.group_id if is_alone else None}
    for more in (first.flags, first.attributes):
        fields |= more if isinstance(more, dict) else {}
    crowd, (_, track_id) = bool(first.difficult), attributes.take(fields)
    rings = [] if rle else rings
    draft.add_object(image, label, row, box, rings, rle, crowd, score=score, track_id=track_id, keypoints=points)


def _union(draft: Draft, image: int, row: int, patches: list[_Shape], rings: list[list[float]]) -> Rle:
    file, size = draft.images[image].label_file, draft.size_so_far(image)
    if size is None:
        raise InputError("a mask needs imageHeight and imageWidth", REPAIR, file, f"shape {row}")
    parts = []
    for shape in patches:
        with open_image(file, shape.mask or b"") as patch:
            corner = [int(value) for value in box_around(shape.values)]
            parts.append(placed_rle(np.asarray(patch.convert("L")) > 0, corner[0], corner[1], *size))
    outlines = [np.reshape(ring, (-1, 2)).clip(-max(size), 2 * max(size)) for ring in rings if len(ring) >= 6]
    if outlines:
        parts.append(Polygons(tuple(outlines)).to_rle(*size))
    return parts[0] if len(parts) == 1 else Rle.from_bitmap(np.any([part.to_bitmap() for part in parts], axis=0))


def _written_points(names: tuple[str, ...], points: Floats) -> list[dict[str, Any]]:
    return [
        {
            "label": name,
            "flags": {"occluded": True} if seen == HIDDEN else {},
            "shape_type": "point",
            "points": [[x, y]],
        }
        for name, (x, y, seen) in zip(names, rounded(points), strict=True)
        if seen
    ]


def _written_shapes(box: list[float], mask: Polygons | Rle | None, rotated: Floats) -> list[dict[str, Any]]:
    outlines = [] if mask is None else _written_mask(mask)
    if rotated.any():
        return [{"shape_type": "oriented_rectangle", "points": rounded(corners_of(rotated.astype(float)))}, *outlines]
    return outlines or [{"shape_type": "rectangle", "points": [box[:2], box[2:]]}]


def _written_mask(mask: Polygons | Rle) -> list[dict[str, Any]]:
    if isinstance(mask, Polygons):
        return [{"shape_type": "polygon", "points": rounded(ring)} for ring in mask.rings]
    patch, left, top = cropped(mask)
    last = [left + patch.shape[1] - 1, top + patch.shape[0] - 1]
    return [{"shape_type": "mask", "points": [[left, top], last], "mask": _png(patch)}]


def _png(patch: Bools) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(patch.astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
