"""Label Studio's own JSON or CSV: a task for each image, with regions in percentages of its size."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from foveal.core.errors import InputError, first_few
from foveal.labels.findings import Code
from foveal.labels.formats.label_studio_brush import unpack_brush
from foveal.labels.formats.label_studio_tasks import Annotation, Result, Task, image_path, read_tasks
from foveal.labels.groups import grouped
from foveal.labels.intake.documents import REPAIR, validating
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import name_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.numbers import is_number
from foveal.labels.intake.points import LoosePoint, Point, Points
from foveal.labels.intake.shapes import ellipse_ring, turned
from foveal.labels.intake.text import read_head

_MARKS = re.compile(
    r'"(from_name|was_cancelled|total_annotations|lead_time|(rectangle|polygon|brush|ellipse|keypoint)labels)"\s*:'
    r'|"format"\s*:\s*"rle"\s*,\s*"rle"'
)
_GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle", "vertices", "imageDataURL")


class _Shape(msgspec.Struct, rename="camel"):
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float | None = None
    radius_x: float | None = None
    radius_y: float = math.nan
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    rle: list[int] | None = None


@dataclass
class _Region:
    result: Result
    values: list[dict[str, Any]] = field(default_factory=list)
    """Of every result that speaks of it: the shape, its labels and its choices may each come in one of their own."""
    keypoints: list[Point] = field(default_factory=list)

    def as_point(self) -> Point | None:
        """If it is a keypoint with a name. In fractions."""
        value = self.result.value
        x, y = str(value.get("x")), str(value.get("y"))
        if "height" in value or "radiusX" in value or not (is_number(x) and is_number(y)):
            return None
        return Point(clean_name(names[0]), float(x) / 100, float(y) / 100) if (names := self.names()) else None

    def names(self) -> list[str]:
        for ending in ("labels", "choices", "taxonomy"):
            lists = (names for value in self.values for key, names in value.items() if key.endswith(ending))
            found = (name for names in lists for name in (names if isinstance(names, list) else [names]) if name)
            # A taxonomy gives each class as its path from the root.
            if names := [str(name[-1] if isinstance(name, list) else name) for name in found]:
                return list(dict.fromkeys(names))
        return []


def find(draft: Draft) -> list[str]:
    """Its CSV counts only where there is no JSON, which would hold the same tasks."""
    tables = (
        file for file in draft.folder.candidates(".csv", ".tsv") if _MARKS.search(read_head(file).replace('""', '"'))
    )
    return [file for file in draft.folder.candidates(".json") if _MARKS.search(read_head(file))] or list(tables)


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "region"
    tasks = [(file, *listed) for file in files for listed in enumerate(read_tasks(file, draft.findings), 1)]
    predicted = not any(task.submitted() for *_, task in tasks) and any(task.predicted() for *_, task in tasks)
    if predicted:
        draft.report(Code.LABELS_ARE_PREDICTIONS, None, "no task is annotated, so the predictions are read")
    uploads, regions = grouped(draft.search.files, _as_uploaded), []
    for file, position, task in tasks:
        annotations = task.predicted() if predicted else task.submitted()
        place = f"task {position if task.id is None else task.id}"
        with validating(file, place):
            regions += _read_task(draft, file, place, task, annotations, uploads)
    if unnamed := not any(region.names() for *_, region in regions):
        draft.report(Code.CLASS_NAMES_MISSING, None, "the regions have no labels, so all are 'object'")
    for image, row, region in regions:
        _add_region(draft, image, row, region, ["object"] if unnamed else region.names(), predicted)


def _as_uploaded(file: str) -> str:
    """The name that an upload gives an image: blanks become underscores, and most punctuation goes."""
    return re.sub(r"[^-\w.]", "", name_of(file).replace(" ", "_"))


def _read_task(
    draft: Draft, file: str, place: str, task: Task, annotations: list[Annotation], uploads: dict[str, list[str]]
) -> list[tuple[int, int, _Region]]:
    """Adds its image, and returns that with each region and its number."""
    results = max(reversed(annotations), key=Annotation.precedence, default=Annotation()).result or []
    if any("sequence" in result.value for result in results):
        cause = "holds Label Studio's video rectangles, which Foveal does not read"
        raise InputError(cause, "Label the frames as images, or convert the tracks to MOT's rows.", file, place)
    path, split = image_path(task, results, file, place), draft.folder.split_of(file, by_name=True)
    match = draft.search.find(path, file, split)
    if not match and len(same := uploads.get(re.sub("^[0-9a-f]{8}-", "", name_of(path)), [])) == 1:
        match = Match(same[0], (0, -1))
    if not annotations:
        draft.report(Code.IMAGE_UNLABELLED, file, f"{place}, {path!r}, was skipped or never annotated; left out")
        if match:
            draft.set_aside.add(match.path)
            draft.unlabelled[match.path] = split
        return []
    if len(annotations) > 1:
        draft.report(Code.SEVERAL_ANNOTATIONS, file, f"{place} has {len(annotations)}")
    # Where the image had not loaded, its size is saved as 1 x 1.
    sizes = [(r.original_height, r.original_width) for r in results if r.original_height and r.original_width]
    image = draft.add_image(file, path, split, next((size for size in sizes if max(size) > 1), None), match)
    regions = dict(enumerate(_regions(results), 1))
    points = {row: point for row, region in regions.items() if (point := region.as_point())}
    parents = {own.result.id: own for row, own in regions.items() if row not in points and own.result.id is not None}
    for row, point in points.items():
        if parent := parents.get(regions[row].result.parent or ""):
            parent.keypoints.append(point)
        else:
            draft.loose_points.append(LoosePoint(image, row, point))
    return [(image, row, region) for row, region in regions.items() if row not in points]


def _regions(results: list[Result]) -> list[_Region]:
    """Results are of one region if they have one id and one shape. JSON-MIN has no ids."""
    regions: dict[tuple[object, bytes], _Region] = {}
    shapeless = defaultdict(list)
    for result in results:
        if shape := {key: result.value[key] for key in _GEOMETRY if key in result.value}:
            regions.setdefault((result.id, msgspec.json.encode(shape)), _Region(result)).values.append(result.value)
        elif result.id is not None:
            shapeless[result.id].append(result.value)
    for region in regions.values():
        region.values += shapeless.get(region.result.id or "", [])
    return list(regions.values())


def _add_region(draft: Draft, image: int, row: int, region: _Region, names: list[str], scored: bool) -> None:
    entry, result = draft.images[image], region.result
    file, place = entry.label_file, f"region {row} of {entry.written!r}"
    with validating(file, place):
        # A coordinate that was not a number is saved as null.
        shape = msgspec.convert({k: v for k, v in result.value.items() if v is not None}, _Shape, strict=False)
    if shape.height is None and shape.radius_x is None and not shape.points and not shape.rle:
        kind = "a keypoint with no name" if "x" in result.value else "a vector or bitmask"
        return draft.report(Code.SHAPE_SKIPPED, file, f"{place}: {kind}")
    if not names:
        return draft.report(Code.SHAPE_SKIPPED, file, f"{place} has no label")
    if len(names) > 1:
        draft.report(Code.ROWS_REINTERPRETED, file, f"{place} is {first_few(map(repr, names))}; the first is taken")
    label, score = draft.label(names[0], file), result.score if scored and result.score is not None else math.nan
    degrees, size = (shape.rotation or 0) % 360, draft.size_so_far(image)
    if size is None and (degrees or shape.rle):
        raise InputError("needs its image, or original_width and original_height", REPAIR, file, place)
    height, width = size or (100, 100)
    keypoints = Points.named(region.keypoints) if region.keypoints else None
    add = partial(draft.add_object, image, label, row, score=score)
    if shape.rle:
        if (rle := unpack_brush(shape.rle, height, width)) is None:
            raise InputError(f"its brush mask is damaged, or is not {width} x {height}", REPAIR, file, place)
        in_pixels = [point._replace(x=point.x * width, y=point.y * height) for point in region.keypoints]
        return add(rle=rle, keypoints=Points.named(in_pixels) if keypoints else None)
    # Shapes turn in pixels, and are kept as fractions, which still fit images that were resized.
    x, y, scale = shape.x * width / 100, shape.y * height / 100, np.array([width, height])
    if shape.points:
        points = np.array(shape.points) / 100
    elif shape.radius_x is not None:
        ring = ellipse_ring(x, y, shape.radius_x * width / 100, shape.radius_y * height / 100, degrees)
        points = np.reshape(ring, (-1, 2)) / scale
    else:
        box = x, y, x + shape.width * width / 100, y + (shape.height or 0) * height / 100
        points = np.reshape(turned(box, degrees, (x, y)), (-1, 2)) / scale
        return add(points.ravel().tolist(), fractions=True, keypoints=keypoints)
    return add(rings=[points.ravel().tolist()], fractions=True, keypoints=keypoints)
