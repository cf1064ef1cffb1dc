"""COCO's JSON: a file for each split, with boxes, polygons and run-length masks."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from foveal.core.boxes import xyxy_to_xywh
from foveal.core.errors import InputError, first_line
from foveal.core.images import MAX_PIXELS
from foveal.core.masks import Polygons, Rle
from foveal.core.messages import counted
from foveal.data.dataset import Dataset, Split
from foveal.data.findings import Code
from foveal.data.intake.documents import REPAIR, read_json
from foveal.data.intake.draft import Draft, clean_name
from foveal.data.intake.folder import name_of, split_in_name, stem_of
from foveal.data.intake.image_search import image_stem
from foveal.data.intake.run_lengths import checked_rle
from foveal.data.intake.shapes import turned_box
from foveal.data.intake.text import read_head
from foveal.data.output.folder import Holds, Output
from foveal.data.output.spelling import rounded

HOLDS = Holds(masks=True, crowds=True, scores=True, tracks=True, class_ids=True, unused_classes=True)
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    height: float | None = None
    width: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None


class _Runs(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    segmentation: list[list[float]] | _Runs | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    score: float | None = None
    track_id: int | None = None
    attributes: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    # Decoded one at a time: as Python floats, all the polygons would take several times the file's size.
    annotations: list[msgspec.Raw] = []


_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode


def find(draft: Draft) -> list[str]:
    files = [file for file in draft.folder.candidates(".json") if _is_coco(draft, file)]
    return [file for file in files if not name_of(file).startswith(_OTHER_TASKS)] or files


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "annotation"
    splits = _file_splits(draft, files)
    # Beside a file for each split, one for the whole set, or for train and val together, repeats them.
    combined = [file for file in files if splits[file] is None or "trainval" in name_of(file).lower()]
    spare = combined if any(splits[file] == "train" and file not in combined for file in files) else []
    # Training's ids come first, and are the ones kept.
    used = sorted((file for file in files if file not in spare), key=lambda file: splits[file] != "train")
    _declare_categories(draft, {file: _read_file(draft, file, splits[file]) for file in used})
    for file in spare:
        _report_spare(draft, file)


def write(dataset: Dataset, output: Output) -> None:
    classes = dataset.class_map
    categories = [
        {"id": class_id, "name": name, "supercategory": "none"}
        for class_id, name in zip(classes.ids, classes.names, strict=True)
    ]
    for split_name, split in dataset.splits.items():
        given = split.image_ids
        ids = given if given and all(isinstance(key, int) for key in given) else range(1, len(split) + 1)
        output.losses["image ids that are text, replaced by numbers: {}"] += (
            len(given) if given and ids is not given else 0
        )
        images, annotations = [], []
        for index, name in output.put_images(split, f"images/{split_name}"):
            height, width = split.sizes[index].tolist()
            images.append({"id": ids[index], "file_name": name, "width": width, "height": height})
            annotations += [msgspec.Raw(msgspec.json.encode(row)) for row in _annotations(split, index, ids[index])]
        document = {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
        output.put(f"annotations/{split_name}.json", msgspec.json.encode(document))


def _annotations(split: Split, index: int, image_id: int | str) -> Iterator[dict[str, Any]]:
    objects, first = split.objects(index), int(split.offsets[index])
    for row, box in enumerate(rounded(xyxy_to_xywh(objects.boxes.astype(float)))):
        mask = None if objects.masks is None else objects.masks[row]
        rings = [rounded(ring.ravel()) for ring in mask.rings] if isinstance(mask, Polygons) else []
        annotation = {
            "id": first + row + 1,
            "image_id": image_id,
            "category_id": split.class_map.ids[objects.classes[row]],
            "bbox": box,
            "area": round(float(split.areas[first + row]), 3),
            "iscrowd": int(split.crowd[first + row]),
            "segmentation": mask.to_coco() if isinstance(mask, Rle) else rings,
        }
        if objects.scores is not None:
            annotation["score"] = round(float(objects.scores[row]), 5)
        if objects.track_ids is not None and objects.track_ids[row] >= 0:
            annotation["track_id"] = int(objects.track_ids[row])
        yield annotation


def _is_coco(draft: Draft, file: str) -> bool:
    if draft.search.has_stem(stem_of(file)) and not draft.folder.chosen and "annotations" not in name_of(file):
        return '"images"' in read_head(file, 1024)
    head = read_head(file).lstrip()
    # Other programs list images too, but by their names alone.
    if re.search(r'"(images|annotations)"\s*:\s*\[(?!\s*")', head) and not head.startswith("[") and "_via_" not in head:
        return True
    # A long list of categories may come first. A file that is named like COCO's and damaged must not be passed over.
    named = re.search(r"^instances_|\.coco\.json$|^(train|val|valid|test)\.json$", name_of(file).lower())
    emptied = not head and split_in_name(stem_of(file))
    long = len(head) > 60_000 and head.startswith("{") and re.search(r'"(categories|licenses)"\s*:', head)
    return bool(
        long or emptied or (named and '"regions"' not in head and '"shapes"' not in head and not head.startswith("["))
    )


def _file_splits(draft: Draft, files: list[str]) -> dict[str, str | None]:
    """By the files' names, unless their folders tell them apart better: a project may be called `drone test`."""
    by_name = {file: split_in_name(stem_of(file)) or draft.folder.split_of(file) for file in files}
    by_folder = {file: draft.folder.split_of(file, by_name=True) for file in files}
    return max(by_name, by_folder, key=lambda splits: len(set(splits.values())))


def _report_spare(draft: Draft, file: str) -> None:
    own: set[str] = set()
    with suppress(InputError):
        own = {image_stem(image.file_name) for image in read_json(file, _File, []).images if image.file_name}
    if own := own - {image_stem(image.written) for image in draft.images}:
        draft.report(Code.OUTSIDE_SPLITS, file, f"is left out, with {counted(len(own), 'image')} that no split has")
    else:
        draft.report(Code.LABELS_UNUSED, file, "other files give the splits")


def _read_file(draft: Draft, file: str, split: str | None) -> list[_Category]:
    document = read_json(file, _File, draft.findings)
    images = _read_images(draft, file, split, document.images)
    names: dict[int, str] = {}
    for category in document.categories:
        if (first := names.setdefault(category.id, str(category.name))) != str(category.name):
            raise InputError(f"category {category.id} is both {first!r} and {category.name!r}", REPAIR, file)
    labels: dict[int, int] = {}
    for row, raw in enumerate(document.annotations, 1):
        try:
            annotation = _decode_annotation(raw)
        except (msgspec.DecodeError, UnicodeError) as error:
            annotation = _decode_loosely(raw, file, row, error)
        if (image := images.get(annotation.image_id)) is None:
            draft.report(Code.OBJECT_ORPHANED, file, f"annotation {row}: no image has the id {annotation.image_id!r}")
            continue
        if (label := labels.get(annotation.category_id)) is None:
            if annotation.category_id not in names:
                cause = f"category {annotation.category_id} is not among the file's categories"
                raise InputError(cause, "Add it to them, or correct the id.", file, f"annotation {row}")
            label = labels[annotation.category_id] = draft.label(names[annotation.category_id], file)
        mask = annotation.segmentation or []
        rings, rle = ([], _read_runs(draft, image, row, mask)) if isinstance(mask, _Runs) else (mask, None)
        box: Sequence[float] | None = None
        if annotation.bbox and any(annotation.bbox):
            if len(annotation.bbox) != 4:
                raise InputError("a bbox is not x, y, width, height", REPAIR, file, f"annotation {row}")
            x, y, width, height = annotation.bbox
            box = x, y, x + width, y + height
            if isinstance(annotation.attributes, dict) and not mask:
                turn = annotation.attributes.get("rotation")
                if isinstance(turn, int | float) and abs(turn) <= 360:
                    box = turned_box(draft, image, row, box, turn)
        score = math.nan if annotation.score is None else annotation.score
        track = -1 if annotation.track_id is None else annotation.track_id
        crowd, area = bool(annotation.iscrowd), annotation.area or math.nan
        draft.add_object(image, label, row, box, rings, rle, crowd, area, score, track)
    return document.categories


def _read_images(draft: Draft, file: str, split: str | None, listed: list[_Image]) -> dict[int | str, int]:
    """By id, in both its spellings: 7 and "7"."""
    images: dict[int | str, int] = {}
    for entry in listed:
        if not (name := entry.file_name or entry.coco_url):
            raise InputError(f"image {entry.id!r} has no file_name", REPAIR, file)
        if entry.id in images:
            if (other := draft.images[images[entry.id]].written) != name:
                cause = f"{other!r} and {name!r} share the image id {entry.id!r}, so their objects cannot be told apart"
                raise InputError(cause, "Give each image its own id.", file)
            draft.report(Code.IMAGE_REPEATED, file, repr(name))
            continue
        images[entry.id] = index = draft.add_image(file, name, split, (entry.height or 0, entry.width or 0))
        draft.images[index].id = entry.id
    for key, index in list(images.items()):
        images.setdefault(int(key) if isinstance(key, str) and re.fullmatch(r"-?[0-9]{1,18}", key) else str(key), index)
    return images


def _decode_loosely(raw: msgspec.Raw, file: str, row: int, error: Exception) -> _Annotation:
    """Some tools write one ring without the list around it, a ring as pairs, or no mask as `{}` or `""`."""
    try:
        fields = msgspec.json.decode(raw, type=dict[str, Any])
        mask = fields.get("segmentation") or []
        if isinstance(mask, list):
            rings = mask if all(isinstance(ring, list) for ring in mask) else [mask]
            mask = [
                [value for part in ring for value in (part if isinstance(part, list) else [part])] for ring in rings
            ]
        return msgspec.convert(fields | {"segmentation": mask}, _Annotation, strict=False)
    except (msgspec.DecodeError, UnicodeError):
        raise InputError(first_line(error).replace("`$.", "`"), REPAIR, file, f"annotation {row}") from error


def _read_runs(draft: Draft, image: int, row: int, runs: _Runs) -> Rle | None:
    entry = draft.images[image]
    sizes = [entry.header.size(True), entry.header.size(False)] if entry.header else [entry.declared or runs.size]
    if runs.size not in sizes or not (min(runs.size) > 0 and math.prod(runs.size) <= MAX_PIXELS):
        raise draft.wrong_mask_size(image, runs.size, sizes[0] if draft.size_so_far(image) else (0, 0))
    if (rle := checked_rle(runs.counts, *runs.size)) is None:
        draft.report_object(Code.MASK_INVALID, image, row, "its run lengths do not add up to the image")
    return rle


def _declare_categories(draft: Draft, categories: dict[str, list[_Category]]) -> None:
    """Gives the classes their ids and adds the unannotated ones, but for parents such as Roboflow's first category."""
    annotated = set(draft.labels)
    for file, listed in categories.items():
        for category in _without_unused_parents(draft, file, listed, annotated):
            label = draft.label(str(category.name), file, category.id)
            if (kept := draft.class_ids[label]) != category.id:
                draft.report(Code.CLASS_IDS_DIFFER, file, f"{category.name!r} is {category.id} here, and was {kept}")
    owners: dict[int, str] = {}
    for name, label in draft.labels.items():
        if owners.setdefault(class_id := draft.class_ids[label], name) != name:
            message = f"{owners[class_id]!r} and {name!r} both have the id {class_id}; one gets a free id"
            draft.report(Code.CLASS_IDS_DIFFER, None, message)


def _without_unused_parents(draft: Draft, file: str, listed: list[_Category], annotated: set[str]) -> list[_Category]:
    children: dict[str | int | None, list[_Category]] = {}
    for category in listed:
        children.setdefault(category.supercategory, []).append(category)
    kept = []
    for category in listed:
        others = [child for child in children.get(category.name, ()) if child is not category]
        # A parent may be named like a real class, which is then its child.
        has_namesake = category.supercategory != category.name and any(o.name == category.name for o in others)
        is_own_child = category.supercategory == category.name
        if has_namesake or (others and not is_own_child and clean_name(str(category.name)) not in annotated):
            draft.report(Code.CLASS_DROPPED, file, f"{category.name!r} (id {category.id})")
        else:
            kept.append(category)
    return kept
