"""Predictions as files: Foveal's JSON Lines, both ways, and COCO results or labels."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from foveal.core.errors import InputError, first_few, first_line
from foveal.core.instances import Instances
from foveal.core.messages import counted, warn
from foveal.geometry.masks import Polygons, Rle, checked_rle, mask_array
from foveal.labels.dataset import Split
from foveal.labels.intake.documents import decode_json
from foveal.labels.intake.text import read_text
from foveal.media.video import is_video_file

T = TypeVar("T")
_Number: TypeAlias = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Value: TypeAlias = _Number | None
"""None where a model gave NaN or infinity."""
_Box: TypeAlias = tuple[_Value, _Value, _Value, _Value]


class _CocoRle(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


_Segmentation: TypeAlias = _CocoRle | list[list[_Value]] | None


class Detection(msgspec.Struct, rename={"name": "class"}, gc=False, omit_defaults=True):
    name: str
    class_id: int
    score: _Value
    box: _Box
    mask: _CocoRle | None = None


class ImagePrediction(msgspec.Struct):
    """One line of `foveal predict --json`."""

    file: str
    frame: int | None
    width: int
    height: int
    objects: list[Detection]
    limit_reached: bool = False

    @classmethod
    def of(cls, objects: Instances, frame_number: int | None = None) -> "ImagePrediction":
        frame, classes = objects.frame, objects.class_map
        assert frame is not None
        assert classes is not None
        assert objects.scores is not None
        boxes, scores = objects.boxes.astype(float).round(3).tolist(), objects.scores.astype(float).round(7).tolist()
        masks = [None] * len(objects) if objects.masks is None else objects.masks
        coded = [mask and _CocoRle((mask.height, mask.width), mask.counts) for mask in masks]
        found = [
            Detection(classes.names[index], classes.ids[index], score, tuple(box), mask)
            for index, score, box, mask in zip(objects.classes.tolist(), scores, boxes, coded, strict=True)
        ]
        name = str(frame.source).encode(errors="backslashreplace").decode()
        return cls(name, frame_number, frame.width, frame.height, found, objects.limit_reached)


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    score: _Value
    bbox: _Box | msgspec.UnsetType | None = msgspec.UNSET
    segmentation: _Segmentation = None

    def __post_init__(self) -> None:
        if self.bbox is msgspec.UNSET and not self.segmentation:
            raise ValueError("an entry has neither `bbox` nor `segmentation`")

    def row(self, kind: Hashable) -> "_Row":
        if not isinstance(self.bbox, tuple):
            return _Row(kind, None, self.score, self.segmentation)
        x, y, width, height = self.bbox
        if x is None or y is None or width is None or height is None:
            return _Row(kind, self.bbox, self.score, self.segmentation)
        return _Row(kind, (x, y, x + width, y + height), self.score, self.segmentation)


class _CocoAnnotation(_CocoResult, gc=False):
    score: _Value = 1.0


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str


class _CocoCategory(msgspec.Struct):
    id: int
    name: str


class _CocoLabels(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


class _Row(NamedTuple):
    kind: Hashable
    """A class's name or id."""
    box: _Box | None
    """x1, y1, x2, y2."""
    score: float | None
    mask: _Segmentation

    @property
    def is_usable(self) -> bool:
        broken_ring = isinstance(self.mask, list) and any(None in ring for ring in self.mask)
        return self.score is not None and not broken_ring and (None not in self.box if self.box else bool(self.mask))


class Predictions(NamedTuple):
    path: Path
    is_coco: bool
    rows: dict[int | str, list[_Row]]
    """By image id or file."""

    def likeness(self, split: Split) -> int:
        """How many trailing parts the best-fitting paths share with the split's. Image ids tell nothing."""
        return 0 if self.is_coco else max((alike for alike, _, _ in _namesakes(list(self.rows), split)), default=0)


def read_predictions(path: Path) -> Predictions:
    if not path.is_file():
        raise InputError("is not a file", "Name COCO or MOT results, or the output of `foveal predict --json`.", path)
    text = read_text(str(path), [])
    if text.lstrip().startswith("["):
        return Predictions(path, True, _coco_rows(path, text))
    is_labels = re.search(r'(?<!\\)"annotations"\s*:', text)
    return Predictions(path, False, _labels_rows(path, text) if is_labels else _lines_rows(path, text))


def match_predictions(predictions: Predictions, split: Split, class_agnostic: bool = False) -> list[Instances]:
    """The predictions for each image of a split, with its class indices, or all with its first if `class_agnostic`."""
    path, is_coco, rows = predictions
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
    used = {row.kind for key in images for row in rows[key]}
    classes = dict.fromkeys(used, 0) if class_agnostic else {key: index for index, key in enumerate(keys)}
    if is_coco:
        classes = {alias: classes[key] for alias, key in split.class_aliases.items() if key in classes} | classes
    if unknown := sorted(used - classes.keys(), key=str):
        if not used & classes.keys():
            cause = f"none of its classes ({first_few(unknown)}) is among the data's ({first_few(keys)})"
            raise InputError(cause, "Use the labels' own class ids or names, or pass --class-agnostic.", path)
        warn(f"Predictions of classes that the data lacks are left out: {first_few(unknown)}.")
    found = [Instances.empty()] * len(split)
    with_masks = any(row.mask for key in images for row in rows[key])
    for key, index in images.items():
        if known := [row for row in rows[key] if row.kind in classes]:
            masks = [_mask(row, split.sizes[index].tolist(), path, key) for row in known]
            boxes = [mask.box() if mask and not row.box else row.box for row, mask in zip(known, masks, strict=True)]
            indices, scores = [classes[row.kind] for row in known], [row.score for row in known]
            columns = np.array(boxes), np.array(indices), np.array(scores)
            found[index] = Instances(*columns, masks=mask_array(masks) if with_masks else None)
    return found


def _mask(row: _Row, size: list[int], path: Path, image: int | str) -> Rle | None:
    """`size` is the image's height and width, or zeros where the labels do not say."""
    if isinstance(row.mask, _CocoRle):
        fits = not size[0] or list(row.mask.size) == size
        if fits and min(row.mask.size) > 0 and (mask := checked_rle(row.mask.counts, *row.mask.size)):
            return mask
    elif size[0] and row.mask and all(len(ring) >= 6 and len(ring) % 2 == 0 for ring in row.mask):
        rings = (np.array(ring, float).reshape(-1, 2).clip(-max(size), 2 * max(size)) for ring in row.mask)
        return Polygons(tuple(rings)).to_rle(*size)
    elif row.box and not (row.mask and size[0]):
        return None
    cause = f"a mask is damaged, or is not for {size[1]} x {size[0]} pixels"
    raise InputError(cause, "Write masks at the labelled image's size.", path, f"image {image}")


def _coco_rows(path: Path, text: str) -> dict[int | str, list[_Row]]:
    rows: dict[int | str, list[_Row]] = defaultdict(list)
    remedy = "Each entry needs image_id, category_id, score, and bbox or segmentation."
    for result in _decode(path, text, list[_CocoResult], "a COCO results file", remedy):
        rows[result.image_id].append(result.row(result.category_id))
    return rows


def _labels_rows(path: Path, text: str) -> dict[int | str, list[_Row]]:
    """A label file's ids are its own, so its images go by file and its classes by name."""
    labels = _decode(path, text, _CocoLabels, "a COCO label file", "`foveal check` says what is wrong with it.")
    files = {image.id: image.file_name for image in labels.images}
    names = {category.id: category.name for category in labels.categories}
    rows: dict[int | str, list[_Row]] = {file: [] for file in files.values()}
    for found in labels.annotations:
        if found.image_id not in files or found.category_id not in names:
            cause = f"an annotation names image {found.image_id} and category {found.category_id}, not both listed"
            raise InputError(cause, "List them, or remove the annotation.", path)
        rows[files[found.image_id]].append(found.row(names[found.category_id]))
    return rows


def _decode(path: Path, text: str, schema: type[T], kind: str, remedy: str) -> T:
    try:
        return decode_json(text.encode(), schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not {kind} ({first_line(error)})", remedy, path) from error


def _lines_rows(path: Path, text: str) -> dict[int | str, list[_Row]]:
    rows: dict[int | str, list[_Row]] = {}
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
        rows[key] = [_Row(found.name, found.box, found.score, found.mask) for found in image.objects]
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
    namesakes: dict[str, list[tuple[Path, int]]] = defaultdict(list)
    for path, index in paths:
        namesakes[path.name].append((path, index))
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
