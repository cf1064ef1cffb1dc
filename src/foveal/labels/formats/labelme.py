"""LabelMe: a JSON file of shapes for each image."""

import base64
import hashlib
import io
import math
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.geometry import MASKS
from foveal.geometry.arrays import Bools
from foveal.geometry.masks import Polygons, Rle, placed_rle
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR, read_json
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import stem_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.per_image import files_per_image, own_image
from foveal.labels.intake.shapes import box_around, ellipse_ring, upright_box
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import rounded
from foveal.labels.output.outlines import cropped
from foveal.media.cache import cache_folder
from foveal.media.images import open_image

HOLDS = Holds(geometries=(MASKS,), scores=True)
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
    attributes = Attributes()
    for file in files:
        document, split = read_json(file, _File, draft.findings), draft.folder.split_of(file)
        name, match = own_image(draft, file, document.image_path or "", split)
        if match is None and document.image_data:
            match = _unpack_image(draft, file, document.image_data)
        size = (document.image_height or 0, document.image_width or 0)
        image = draft.add_image(file, name, split, size, match)
        _read_shapes(draft, image, document.shapes, attributes)
    draft.findings += attributes.findings(None)


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        for index, name in output.put_images(split, split_name):
            objects, shapes = split.objects(index), []
            for row, (box, mask) in enumerate(zip(rounded(objects.boxes), objects.column(MASKS), strict=True)):
                parts = _written_shapes(box, mask)
                common = {"label": dataset.class_map.names[objects.classes[row]], "flags": {}}
                score = {} if objects.scores is None else {"score": round(float(objects.scores[row]), 5)}
                shapes += [{**common, "group_id": row + 1 if len(parts) > 1 else None, **p, **score} for p in parts]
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


def _read_shapes(draft: Draft, image: int, shapes: list[_Shape], attributes: Attributes) -> None:
    groups: dict[object, list[tuple[int, _Shape]]] = {}
    for row, shape in enumerate(shapes, 1):
        kind = shape.shape_type = (shape.shape_type or "polygon").strip().lower()
        if kind not in (*_BOXES, *_OUTLINES) or shape.label in ("__ignore__", "_background_") or not shape.points:
            draft.report_object(Code.SHAPE_SKIPPED, image, row, f"a {kind} labelled {shape.label!r}")
        elif not all(abs(value) < 1e15 for value in shape.values):
            draft.report_object(Code.BOX_INVALID, image, row, f"{shape.label!r} has a point that is no usable number")
        else:
            groups.setdefault(row if shape.group_id is None else (shape.label, shape.group_id), []).append((row, shape))
    for group in groups.values():
        rectangles = [entry for entry in group if entry[1].shape_type in _BOXES]
        outlines = [entry for entry in group if entry[1].shape_type in _OUTLINES]
        # One rectangle is the box of its group's outlines. Several are objects of their own.
        for parts in [group] if len(rectangles) < 2 else [*([entry] for entry in rectangles), outlines]:
            if parts:
                _add_object(draft, image, parts[0][0], [shape for _, shape in parts], attributes)


def _add_object(draft: Draft, image: int, row: int, shapes: list[_Shape], attributes: Attributes) -> None:
    first, box, rings, patches = shapes[0], None, [], []
    for shape in shapes:
        if shape.shape_type in _BOXES:
            box = upright_box(draft, image, row, shape.values)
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
    fields = {"description": first.description, "group_id": first.group_id if box and len(shapes) == 1 else None}
    for more in (first.flags, first.attributes):
        fields |= more if isinstance(more, dict) else {}
    crowd, (_, track_id) = bool(first.difficult), attributes.take(fields)
    draft.add_object(image, label, row, box, [] if rle else rings, rle, crowd, score=score, track_id=track_id)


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


def _written_shapes(box: list[float], mask: Polygons | Rle | None) -> list[dict[str, Any]]:
    if isinstance(mask, Polygons):
        return [{"shape_type": "polygon", "points": rounded(ring)} for ring in mask.rings]
    if mask is None:
        return [{"shape_type": "rectangle", "points": [box[:2], box[2:]]}]
    patch, left, top = cropped(mask)
    last = [left + patch.shape[1] - 1, top + patch.shape[0] - 1]
    return [{"shape_type": "mask", "points": [[left, top], last], "mask": _png(patch)}]


def _png(patch: Bools) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(patch.astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
