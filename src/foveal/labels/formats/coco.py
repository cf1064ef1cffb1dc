"""COCO's JSON: a file for each split, with boxes, polygons, run-length masks and keypoints."""

import filecmp
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.geometry import KEYPOINTS, MASKS, ROTATED_BOXES
from foveal.geometry.boxes import xyxy_to_xywh
from foveal.geometry.masks import Polygons, Rle
from foveal.geometry.rotated import corners_of
from foveal.geometry.skeleton import Skeleton
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code
from foveal.labels.formats.coco_objects import read_objects
from foveal.labels.groups import grouped
from foveal.labels.intake.documents import REPAIR, read_json, validating
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import name_of, parent_of, split_in_name, stem_of
from foveal.labels.intake.skeletons import describe_points
from foveal.labels.intake.text import read_head
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import rounded
from foveal.labels.output.points import class_points, with_visibilities

HOLDS = Holds(
    geometries=(MASKS, ROTATED_BOXES, KEYPOINTS),
    skeleton=("links", "pairs", "sigmas"),
    crowds=True,
    scores=True,
    tracks=True,
    class_ids=True,
    unused_classes=True,
    unlabelled_classes=True,
)
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_DATUMARO_LICENSES = [{"name": "", "id": 0, "url": ""}]


class CocoImage(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    height: float | None = None
    width: float | None = None
    video_id: Any = None
    background: Any = None
    neg_category_ids: list[int] | None = None
    not_exhaustive_category_ids: list[int] | None = None


class CocoCategory(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None
    original_id: Any = None
    keypoints: Any = None
    skeleton: Any = None
    flip_idx: Any = None
    sigmas: Any = None


class _File(msgspec.Struct):
    images: list[CocoImage]
    categories: list[CocoCategory] = []
    licenses: Any = None
    info: Any = None
    # Decoded one at a time: as Python floats, all the polygons would take several times the file's size.
    annotations: list[msgspec.Raw] = []


def find(draft: Draft) -> list[str]:
    files = [file for file in draft.folder.candidates(".json") if _is_coco(draft, file)]
    # Foveal writes each split under two names.
    twins = {f"{parent_of(file)}/instances_{name_of(file)}": file for file in files}
    files = [file for file in files if not (file in twins and filecmp.cmp(file, twins[file], shallow=False))]
    return [file for file in files if not name_of(file).startswith(_OTHER_TASKS)] or files


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "annotation"
    splits = _file_splits(draft, files)
    # Beside a file for each split, one for the whole set, or for train and val together, repeats them.
    combined = [file for file in files if splits[file] is None or "trainval" in name_of(file).lower()]
    spare = combined if any(splits[file] == "train" and file not in combined for file in files) else []
    # Training's ids come first, and are the ones kept.
    used = sorted((file for file in files if file not in spare), key=lambda file: splits[file] != "train")
    categories = {file: _read_file(draft, file, splits[file]) for file in used}
    for file in spare:
        if not draft.is_spare(file, _image_names(file)):
            categories[file] = _read_file(draft, file, splits[file])
    _declare_categories(draft, categories)
    for file in () if draft.keypoints else draft.folder.candidates(".json"):
        if name_of(file).startswith("person_keypoints_") and file not in files:
            draft.report(Code.LABELS_UNUSED, file, "its keypoints are not read, as other files give the objects")


def write(dataset: Dataset, output: Output) -> None:
    for category in _categories(dataset.class_map):
        if "original_id" in category:
            message = f"class {category['name']!r} is written as category {category['id']}, with `original_id` 0"
            output.findings.append(Code.ID_CHANGED.at(None, message))
    for split_name, split in dataset.splits.items():
        if split.image_ids and _image_ids(split) is not split.image_ids:
            output.losses["image ids that are text, replaced by numbers: {}"] += len(split)
        info = {"description": dataset.description} if dataset.description else {}
        content = encode(split, output.put_images(split, f"images/{split_name}"), info)
        # In a folder, CVAT and Datumaro find only COCO's own names.
        for prefix in ("", "instances_", *(["person_keypoints_"] if dataset.class_map.skeleton else [])):
            output.put(f"annotations/{prefix}{split_name}.json", content)


def encode(split: Split, names: Iterable[tuple[int, str]], info: dict[str, str] | None = None) -> bytes:
    """The COCO file of a split, given each image's index and file name."""
    split = with_visibilities(split)
    ids, categories = _image_ids(split), _categories(split.class_map)
    images, annotations, category_ids = [], [], [category["id"] for category in categories]
    for index, name in names:
        height, width = split.size(index)
        mark: dict[str, Any] = {"background": True} if split.offsets[index] == split.offsets[index + 1] else {}
        mark |= _coverage(split, index, category_ids)
        images.append({"id": ids[index], "file_name": name, "width": width, "height": height, **mark})
        rows = _annotations(split, index, ids[index], category_ids)
        annotations += [msgspec.Raw(msgspec.json.encode(row)) for row in rows]
    lists = {"licenses": [], "images": images, "annotations": annotations, "categories": categories}
    return msgspec.json.encode({"info": info or {}, **lists})


def _coverage(split: Split, index: int, category_ids: list[int]) -> dict[str, list[int]]:
    """LVIS's keys, where some images leave classes out: the classes known to be absent, and those not all labelled."""
    if split.unlabelled is None:
        return {}
    is_absent, ids = ~split.unlabelled[index], np.array(category_ids)
    is_absent[split.objects(index, ()).classes] = False
    unlabelled = ids[split.unlabelled[index]].tolist()
    return {"neg_category_ids": ids[is_absent].tolist(), "not_exhaustive_category_ids": unlabelled}


def _image_ids(split: Split) -> Sequence[int | str]:
    given = split.image_ids
    return given if given and all(isinstance(key, int) for key in given) else range(1, len(split) + 1)


def _categories(classes: ClassMap) -> list[dict[str, Any]]:
    """CVAT takes the id 0 for no class. Were every id shifted, results made with either numbering could be misread."""
    moved = {"id": max(classes.ids) + 1, "original_id": 0}
    return [
        {"id": class_id, "name": name, "supercategory": "none"}
        | ({} if class_id else moved)
        | (_described(classes.skeleton.of_class(name) or Skeleton(())) if classes.skeleton else {})
        for class_id, name in zip(classes.ids, classes.names, strict=True)
    ]


def _described(points: Skeleton) -> dict[str, Any]:
    usual = {"keypoints": points.names, "skeleton": [[start + 1, end + 1] for start, end in points.links]}
    further = {"flip_idx": points.mirrored if points.pairs else (), "sigmas": points.sigmas}
    return usual | {key: value for key, value in further.items() if value}


def _shapes(objects: Instances) -> list[dict[str, Any]]:
    """Each object's keypoints, of its own class, and its corners. `bbox` stays upright, as other programs expect."""
    shapes: list[dict[str, Any]] = [{} for _ in range(len(objects))]
    if (boxes := objects.rotated_boxes) is not None:
        for row in np.flatnonzero(ROTATED_BOXES.present(boxes)).tolist():
            shapes[row]["corners"] = rounded(corners_of(boxes[row].astype(float)))
    for fields, (_, points) in zip(shapes, class_points(objects), strict=False):
        values = [value for x, y, seen in rounded(points) for value in (x, y, int(seen))]
        fields |= {"keypoints": values, "num_keypoints": int(np.count_nonzero(points[:, 2]))}
    return shapes


def _annotations(split: Split, index: int, image_id: int | str, category_ids: list[int]) -> Iterator[dict[str, Any]]:
    objects, first = split.objects(index), int(split.offsets[index])
    boxes, shapes = rounded(xyxy_to_xywh(objects.boxes.astype(float))), _shapes(objects)
    for row, (box, mask) in enumerate(zip(boxes, objects.column(MASKS), strict=True)):
        rings = [rounded(ring.ravel()) for ring in mask.rings] if isinstance(mask, Polygons) else []
        annotation = {
            "id": first + row + 1,
            "image_id": image_id,
            "category_id": category_ids[objects.classes[row]],
            "bbox": box,
            "area": round(float(split.areas[first + row]), 3),
            "iscrowd": int(split.crowd[first + row]),
            "segmentation": mask.to_coco() if isinstance(mask, Rle) else rings,
            **shapes[row],
        }
        # `iscrowd` alone may only mean a run-length mask.
        attributes: dict[str, Any] = {"is_crowd": True} if annotation["iscrowd"] else {}
        if objects.scores is not None:
            annotation["score"] = round(float(objects.scores[row]), 5)
        if objects.track_ids is not None and objects.track_ids[row] >= 0:
            annotation["track_id"] = int(objects.track_ids[row])
            attributes |= {"track_id": annotation["track_id"], "keyframe": True}
        yield annotation | ({"attributes": attributes} if attributes else {})


def _is_coco(draft: Draft, file: str) -> bool:
    if draft.search.has_stem(stem_of(file)) and not draft.folder.chosen and "annotations" not in name_of(file):
        return '"images"' in read_head(file, 1024)
    head = read_head(file).lstrip()
    # Label Studio's tasks have "annotations" too, and a VIA 3 project may be called train.json.
    if re.search(r'"(result|vid_list)"\s*:\s*\[', head) and '"images"' not in head:
        return False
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


def _image_names(file: str) -> list[str]:
    with suppress(InputError):
        return [image.file_name for image in read_json(file, _File, []).images if image.file_name]
    return []


def _read_file(draft: Draft, file: str, split: str | None) -> list[CocoCategory]:
    document = read_json(file, _File, draft.findings)
    images = _read_images(draft, file, split, document.images, _is_finished(document, split))
    names: dict[int, str] = {}
    for category in document.categories:
        if (first := names.setdefault(category.id, str(category.name))) != str(category.name):
            raise InputError(f"category {category.id} is both {first!r} and {category.name!r}", REPAIR, file)
    posed = [category for category in document.categories if category.keypoints]
    points = {
        one.id: describe_points(draft, file, one.keypoints, one.skeleton, one.flip_idx, one.sigmas) for one in posed
    }
    with validating(file):
        by_datumaro = document.licenses == _DATUMARO_LICENSES
        read_objects(draft, file, document.annotations, images, names, points, by_datumaro)
    for entry in document.images:
        image = draft.images[images[entry.id]]
        incomplete = entry.not_exhaustive_category_ids or ()
        image.incomplete = tuple(clean_name(names[key]) for key in incomplete if key in names)
        if entry.neg_category_ids is not None:
            image.absent = tuple(clean_name(names[key]) for key in entry.neg_category_ids if key in names)
    last = max(document.categories, key=lambda category: category.id, default=None)
    if last and last.original_id == 0 and 0 not in names:
        draft.class_aliases[last.id] = 0
        last.id = 0
    if any(image.video_id is not None for image in document.images):
        draft.report(Code.FIELDS_UNUSED, file, "'video_id', so the frames are read as still images")
    return document.categories


def _is_finished(document: _File, split: str | None) -> bool:
    """Whether its empty images are background, as COCO has it: not in a labelling job, nor with labels withheld."""
    is_label_studios = isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"
    is_job = (is_label_studios or document.licenses == _DATUMARO_LICENSES) and split in (None, "train")
    return bool(document.annotations) and not is_job


def _read_images(
    draft: Draft, file: str, split: str | None, listed: list[CocoImage], is_finished: bool
) -> dict[int | str, int]:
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
        size, seen = (entry.height or 0, entry.width or 0), is_finished or bool(entry.background)
        images[entry.id] = draft.add_image(file, name, split, size, id=entry.id, listed=True, labelled=seen)
    for key, index in list(images.items()):
        images.setdefault(int(key) if isinstance(key, str) and re.fullmatch(r"-?[0-9]{1,18}", key) else str(key), index)
    return images


def _declare_categories(draft: Draft, categories: dict[str, list[CocoCategory]]) -> None:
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


def _without_unused_parents(
    draft: Draft, file: str, listed: list[CocoCategory], annotated: set[str]
) -> list[CocoCategory]:
    children = grouped(listed, lambda category: category.supercategory)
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
