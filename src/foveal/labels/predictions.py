"""Predictions as files: Foveal's JSON Lines, and COCO results or labels."""

import re
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from foveal.core.errors import InputError, first_few, first_line
from foveal.core.instances import Instances
from foveal.core.messages import counted, warn
from foveal.geometry import BOXES, GEOMETRIES, Geometry
from foveal.geometry.arrays import Size
from foveal.geometry.masks import CocoRle
from foveal.geometry.skeleton import Skeleton
from foveal.labels.dataset import Split
from foveal.labels.formats.coco import CocoCategory, CocoImage
from foveal.labels.groups import grouped
from foveal.labels.intake.documents import decode_json
from foveal.labels.intake.text import read_text
from foveal.media.video import is_video_file

T = TypeVar("T")
_Number: TypeAlias = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Value: TypeAlias = _Number | None
"""None where a model gave NaN or infinity."""
_Box: TypeAlias = tuple[_Value, _Value, _Value, _Value]
_Segmentation: TypeAlias = CocoRle | list[list[_Value]] | None


class Detection(msgspec.Struct, rename={"name": "class"}, gc=False, omit_defaults=True):
    """One object of a line, with a field for each geometry's `json_key`. COCO's entries are read as these too."""

    name: str
    class_id: int
    score: _Value
    box: _Box | None
    mask: _Segmentation = None
    corners: list[tuple[_Value, _Value]] | None = None
    keypoints: list[tuple[_Value, _Value, _Value]] | None = None

    @property
    def is_usable(self) -> bool:
        shapes = [shape for geometry in GEOMETRIES[1:] if (shape := getattr(self, geometry.json_key))]
        return bool(self.box or shapes) and not _holds_none([self.score, self.box or (), shapes])


def _holds_none(values: Sequence[Any]) -> bool:
    return None in values or any(_holds_none(value) for value in values if isinstance(value, list | tuple))


_Rows: TypeAlias = dict[int | str, list[Detection]]
"""By image id or file."""


class ImagePrediction(msgspec.Struct):
    """One line of `foveal predict --json`."""

    file: str
    frame: int | None
    width: int
    height: int
    objects: list[Detection]
    limit_reached: bool = False


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    score: _Value
    bbox: _Box | msgspec.UnsetType | None = msgspec.UNSET
    segmentation: _Segmentation = None
    keypoints: list[_Value] = []
    corners: list[tuple[_Value, _Value]] | None = None

    def __post_init__(self) -> None:
        if self.bbox is msgspec.UNSET and not self.segmentation and not self.keypoints:
            raise ValueError("an entry has neither `bbox` nor `segmentation` nor `keypoints`")
        if len(self.keypoints) % 3:
            raise ValueError("`keypoints` needs three numbers for each point")

    def detection(self, name: str = "") -> Detection:
        box = self.bbox or None
        match box:
            case (float(x), float(y), float(width), float(height)):
                box = x, y, x + width, y + height
        points = list(zip(self.keypoints[::3], self.keypoints[1::3], self.keypoints[2::3], strict=True))
        return Detection(name, self.category_id, self.score, box, self.segmentation, self.corners, points or None)


class _CocoAnnotation(_CocoResult, gc=False):
    score: _Value = 1.0


class _CocoLabels(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[CocoCategory]


class Predictions(NamedTuple):
    path: Path
    is_coco: bool
    rows: _Rows
    skeletons: Mapping[str, Skeleton] = {}
    """By class, where the file names its points."""

    def likeness(self, split: Split) -> int:
        """How many trailing parts the best-fitting paths share with the split's. Image ids tell nothing."""
        return 0 if self.is_coco else max((alike for alike, _, _ in _namesakes(list(self.rows), split)), default=0)


def read_predictions(path: Path) -> Predictions:
    if not path.is_file():
        raise InputError("is not a file", "Name COCO or MOT results, or the output of `foveal predict --json`.", path)
    text = read_text(str(path), [])
    if text.lstrip().startswith("["):
        return Predictions(path, True, _coco_rows(path, text))
    if re.search(r'(?<!\\)"annotations"\s*:', text):
        return _from_labels(path, text)
    return Predictions(path, False, _lines_rows(path, text))


def match_predictions(predictions: Predictions, split: Split, class_agnostic: bool = False) -> list[Instances]:
    """The predictions for each image of a split, with its class indices, or all with its first if `class_agnostic`."""
    path, is_coco, rows, named = predictions
    images = _match_ids(list(rows), split) if is_coco else _match_files(list(rows), split)
    if strangers := [key for key in rows if key not in images]:
        if not images:
            cause = f"none of its images ({first_few(strangers, 3)}) is in the split that is scored"
            raise InputError(cause, "Check the data and --split. Labels with no image ids go by file name.", path)
        warn(f"Left out {counted(len(strangers), 'image')} that the split lacks ({first_few(strangers, 3)}).")
    if len(set(images.values())) < len(images):
        raise InputError("holds several sets of predictions for one image", "Keep one of each.", path)
    if not is_coco and (absent := len(split) - len(images)):
        warn(f"{path.name} has no line for {counted(absent, 'image')}, whose objects count as missed.")
    keys: Sequence[Hashable] = split.class_map.ids if is_coco else split.class_map.names
    if unusable := sum(not row.is_usable for key in images for row in rows[key]):
        warn(f"Left out {counted(unusable, 'prediction')} whose score or coordinates are not numbers.")
        rows = {key: [row for row in rows[key] if row.is_usable] for key in images}
    kind = attrgetter("class_id" if is_coco else "name")
    used = {kind(row) for key in images for row in rows[key]}
    if is_coco and not class_agnostic and _counts_from_one(used, split):
        warn("The results' category ids count from 1, as Ultralytics writes them, so each is taken to be one less.")
        keys = range(1, len(keys) + 1)
    classes = dict.fromkeys(used, 0) if class_agnostic else {key: index for index, key in enumerate(keys)}
    if is_coco:
        classes = {alias: classes[key] for alias, key in split.class_aliases.items() if key in classes} | classes
    if unknown := sorted(used - classes.keys(), key=str):
        if not used & classes.keys():
            cause = f"none of its classes ({first_few(unknown)}) is among the data's ({first_few(keys)})"
            raise InputError(cause, "Use the labels' own class ids or names, or pass --class-agnostic.", path)
        warn(f"Predictions of classes that the data lacks are left out: {first_few(unknown)}.")
    skeleton, every = split.class_map.skeleton, [row for key in images for row in rows[key]]
    given = [own.of(skeleton) for own in GEOMETRIES[1:] if any(getattr(row, own.json_key) for row in every)]
    if skeleton:
        for label, own in grouped((row for row in every if kind(row) in classes), kind).items():
            name = None if class_agnostic else split.class_map.names[classes[label]]
            _spread(own, skeleton, name, named.get(label), predictions)
    found = [Instances.empty()] * len(split)
    for key, index in images.items():
        if known := [row for row in rows[key] if kind(row) in classes]:
            try:
                found[index] = _objects(known, [classes[kind(row)] for row in known], given, split.size(index))
            except ValueError as error:
                remedy = "Write them at the labelled image's size, and in the form that `foveal predict --json` gives."
                raise InputError(str(error), remedy, path, f"image {key}") from error
    return found


def _counts_from_one(category_ids: set[int], split: Split) -> bool:
    """Whether they fit only when lowered by one, where the labels' ids are no more than indices, as YOLO's are."""
    count = len(split.class_map)
    are_indices = split.image_ids is None and list(split.class_map.ids) == list(range(count))
    return are_indices and 0 not in category_ids and max(category_ids, default=0) == count


def _spread(
    rows: list[Detection], skeleton: Skeleton, name: str | None, named: Skeleton | None, file: Predictions
) -> None:
    """Moves one class's keypoints to their columns: by name if they are `named`. COCO lists only the class's own."""
    columns = list(range(len(skeleton)) if name is None else skeleton.points_of(name))
    if named and columns:
        wanted = Skeleton(tuple(skeleton.names[column] for column in columns))
        columns = [-1 if index < 0 else columns[index] for index in named.counterparts_in(wanted)]
        if max(columns) < 0:
            cause = f"none of its keypoints ({first_few(named.names)}) is among the data's ({first_few(wanted.names)})"
            raise InputError(cause, "Use the labels' own names for them.", file.path)
    elif len(columns) == len(skeleton) and not file.is_coco:
        return
    for row in rows:
        if row.keypoints and len(row.keypoints) == len(columns):
            points = dict(zip(columns, row.keypoints, strict=True))
            row.keypoints = [points.get(column, (0, 0, 0)) for column in range(len(skeleton))]


def _objects(rows: list[Detection], classes: list[int], geometries: list[Geometry], size: Size) -> Instances:
    """`size` is zeros where the labels do not say. An object with no box gets the bounds of its other geometries."""
    boxes, boxless = BOXES.from_json([row.box for row in rows], size), np.array([not row.box for row in rows])
    shapes: dict[str, Any] = {}
    for geometry in geometries:
        column = shapes[geometry.field] = geometry.from_json([getattr(row, geometry.json_key) for row in rows], size)
        bounded = boxless & geometry.present(column)
        boxes[bounded], boxless[bounded] = geometry.bounds(column[bounded]), False
    if boxless.any():
        raise ValueError("a prediction has no box, and the labels do not give the image's size")
    return Instances(boxes, np.array(classes), np.array([row.score for row in rows]), **shapes)


def _coco_rows(path: Path, text: str) -> _Rows:
    remedy = "Each entry needs image_id, category_id, score, and bbox, segmentation or keypoints."
    results = grouped(_decode(path, text, list[_CocoResult], "a COCO results file", remedy), attrgetter("image_id"))
    return {image: [result.detection() for result in own] for image, own in results.items()}


def _from_labels(path: Path, text: str) -> Predictions:
    """A label file's ids are its own, so its images go by file and its classes by name."""
    labels = _decode(path, text, _CocoLabels, "a COCO label file", "`foveal check` says what is wrong with it.")
    files = {image.id: image.file_name or image.coco_url or str(image.id) for image in labels.images}
    names = {category.id: str(category.name) for category in labels.categories}
    rows: _Rows = {file: [] for file in files.values()}
    for found in labels.annotations:
        if found.image_id not in files or found.category_id not in names:
            cause = f"an annotation names image {found.image_id} and category {found.category_id}, not both listed"
            raise InputError(cause, "List them, or remove the annotation.", path)
        rows[files[found.image_id]].append(found.detection(names[found.category_id]))
    posed = (category for category in labels.categories if category.keypoints and isinstance(category.keypoints, list))
    return Predictions(path, False, rows, {str(own.name): Skeleton(tuple(map(str, own.keypoints))) for own in posed})


def _decode(path: Path, text: str, schema: type[T], kind: str, remedy: str) -> T:
    try:
        return decode_json(text.encode(), schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not {kind} ({first_line(error)})", remedy, path) from error


def _lines_rows(path: Path, text: str) -> _Rows:
    rows: _Rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            image = decode_json(line.encode(), ImagePrediction, strict=True)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"is neither COCO results nor a line of `foveal predict --json` ({first_line(error)})"
            raise InputError(cause, "Write the predictions again.", path, f"line {number}") from error
        in_video = image.frame is not None and is_video_file(Path(image.file))
        key = _frame_path(image.file.rpartition(".")[0], image.frame) if in_video else image.file
        if key in rows:
            raise InputError(f"repeats {key}", "Keep one line for each image.", path, f"line {number}")
        rows[key] = image.objects
    if not rows:
        raise InputError("is empty", "Write the predictions again.", path)
    return rows


def _frame_path(video: str, frame: int | None) -> str:
    """Lets a video's frames be matched as files are."""
    return f"{video}/frame {frame}"


def _match_ids(keys: Sequence[int | str], split: Split) -> dict[int | str, int]:
    """By the labels' image ids or, failing those, by the file's name, its stem, or the number that its stem is."""
    known: dict[str, int] = {}
    for index in range(len(split)):
        path = split.path(index)
        known |= {path.name: index, path.stem: index}
        if split.image_ids is None and path.stem.isdecimal():
            known[str(int(path.stem))] = index
    known |= {str(image_id): index for index, image_id in enumerate(split.image_ids or ())}
    return {key: known[str(key)] for key in keys if str(key) in known}


def _namesakes(keys: Sequence[int | str], split: Split) -> list[tuple[int, int | str, int]]:
    """Each file and image index of one name, after the number of trailing parts that their paths share."""
    paths = [(split.path(index), index) for index in range(len(split))]
    if split.sequence_indices is not None and split.frames is not None:
        places = enumerate(zip(split.sequence_indices.tolist(), split.frames.tolist(), strict=True))
        paths += [(Path(_frame_path(split.sequences[own].name, frame)), index) for index, (own, frame) in places]
    namesakes = grouped(paths, lambda entry: entry[0].name)
    candidates = []
    for key in keys:
        parts = PureWindowsPath(str(key)).parts[::-1]
        for path, index in namesakes.get(parts[0], []) if parts else []:
            alike = [ours == theirs for ours, theirs in zip(path.parts[::-1], parts, strict=False)]
            candidates.append(([*alike, False].index(False), key, index))
    return candidates


def _match_files(keys: Sequence[int | str], split: Split) -> dict[int | str, int]:
    """By name. Among images or predictions of one name, those pair up whose paths end most alike."""
    matches: dict[int | str, int] = {}
    taken = set()
    for _, key, index in sorted(_namesakes(keys, split), key=lambda candidate: -candidate[0]):
        if key not in matches and index not in taken:
            matches[key] = index
            taken.add(index)
    return matches
