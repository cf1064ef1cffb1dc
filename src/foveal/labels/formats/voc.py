"""Pascal VOC: an XML file for each image, and splits as lists in `ImageSets/Main` or as folders."""

import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement

import msgspec

from foveal.core.errors import InputError
from foveal.geometry import ROTATED_BOXES
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR, read_xml
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, name_of, parent_of, split_named, stem_of, suffix_of
from foveal.labels.intake.numbers import coordinate, stated_size
from foveal.labels.intake.per_image import files_per_image, own_image
from foveal.labels.intake.shapes import centred_box, turned
from foveal.labels.intake.text import read_lines
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import decimal, text_elements
from foveal.media.images import IMAGE_SUFFIXES

HOLDS = Holds(geometries=(ROTATED_BOXES,), crowds=True)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")
_USUAL_TAGS = ("name", "pose", "truncated", "difficult", "bndbox", "robndbox", "type", "attributes", "keypoints")


def find(draft: Draft) -> list[str]:
    return files_per_image(draft, draft.folder.candidates(".xml"), lambda head: bool(re.search(r"<annotation\b", head)))


def read(draft: Draft, files: list[str]) -> None:
    lists = {} if draft.folder.chosen else _read_lists(draft)
    unseen = {(root, stem) for root, listed in lists.items() for stem in listed}
    attributes = Attributes()
    for file in files:
        place = f"/{draft.folder.relative(file)}"
        root = max((root for root in lists if place.startswith(root + "/")), key=len, default=None)
        listed = {} if root is None else lists[root]
        key = next((key for key in _keys(file) if key in listed), "")
        entries = listed.get(key, [])
        unseen.discard((root or "", key))
        annotation = read_xml(file, draft.findings)
        if annotation.tag != "annotation":
            raise InputError(f"is not a VOC file: it starts with <{annotation.tag}>", REPAIR, file)
        for split in dict.fromkeys(split for split, _, _ in entries) or [draft.folder.split_of(file)]:
            _read_annotation(draft, file, annotation, split, attributes)
    draft.findings += attributes.findings(None)
    for root, key in sorted(unseen):
        for split, list_file, name in lists[root][key]:
            draft.add_image(list_file, name, split, labelled=False)


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        stems = []
        for index, name in output.put_images(split, "JPEGImages"):
            root, objects, (height, width) = Element("annotation"), split.objects(index), split.size(index)
            text_elements(root, folder="JPEGImages", filename=name)
            text_elements(SubElement(root, "size"), width=width, height=height, depth=3)
            columns = objects.classes, objects.boxes.tolist(), objects.column(ROTATED_BOXES).tolist(), objects.is_crowd
            for class_index, box, rotated, crowd in zip(*columns, strict=True):
                element, label = SubElement(root, "object"), dataset.class_map.names[class_index]
                text_elements(element, name=label, pose="Unspecified", truncated=0, difficult=int(crowd))
                text_elements(SubElement(element, "bndbox"), **dict(zip(_CORNERS, map(decimal, box), strict=True)))
                if any(rotated):
                    values = (*map(decimal, rotated[:4]), decimal(rotated[4] % math.tau, 6))
                    text_elements(element, type="robndbox")
                    text_elements(SubElement(element, "robndbox"), **dict(zip(_TURNED, values, strict=True)))
            stems.append(stem_of(name))
            output.put_xml(f"Annotations/{stems[-1]}.xml", root)
        # A line that starts with # is a comment to CVAT.
        lines = (f"./{stem}\n" if stem.startswith("#") else f"{stem}\n" for stem in stems)
        output.put(f"ImageSets/Main/{split_name}.txt", "".join(lines))
    # Datumaro knows only VOC's own classes without this. Its labelmap.txt cannot hold a name with a colon.
    output.put("dataset_meta.json", msgspec.json.encode({"labels": dataset.class_map.names}))


def _read_lists(draft: Draft) -> dict[str, dict[str, list[tuple[str, str, str]]]]:
    """By the folder in the set that they speak for, and by image: each listing's split, list file and spelling."""
    files: dict[str, list[str]] = {}
    for file in draft.folder.files(".txt"):
        place = re.fullmatch(r"(.*)/imagesets(/main)?|", parent_of(f"/{draft.folder.relative(file)}"), re.IGNORECASE)
        if place and split_named(stem_of(file)):
            files.setdefault(place[1] or "", []).append(file)
    lists: dict[str, dict[str, list[tuple[str, str, str]]]] = {}
    stems = {key for file in draft.folder.files(".xml") for key in _keys(file)}
    for root, group in files.items():
        listed = lists[root] = {}
        # trainval.txt only adds, to train, what no other list has.
        for file in sorted(group, key=lambda file: "trainval" in name_of(file).lower()):
            split = split_named(stem_of(file)) or "train"
            for _, line in read_lines(file, draft.findings):
                name = line if folded(line) in stems else _listed_stem(line)
                entries = listed.setdefault(folded(name), []) if name else []
                if not entries or ("trainval" not in name_of(file).lower() and split != entries[-1][0]):
                    entries.append((split, file, name))
    return lists


def _keys(file: str) -> tuple[str, str]:
    """What a list may call an XML file: its path below `Annotations`, or its name, without the suffix."""
    return folded(file).rpartition("/annotations/")[2].removesuffix(".xml"), folded(stem_of(file))


def _listed_stem(line: str) -> str:
    """From a path, which a class flag or the XML's path may follow."""
    name = name_of(re.sub(r"\s+(-1|0|1|\S+\.xml)$", "", line).strip('",;').replace("\\", "/"))
    return stem_of(name) if suffix_of(name) in (*IMAGE_SUFFIXES, ".xml") else name


def _read_annotation(draft: Draft, file: str, annotation: Element, split: str | None, attributes: Attributes) -> None:
    name, match = own_image(draft, file, annotation.findtext("filename") or "", split)
    size = stated_size(lambda side: annotation.findtext(f"size/{side}"), file)
    image = draft.add_image(file, name, split, size, match)
    for row, element in enumerate((element for element in annotation.iter() if element.tag.lower() == "object"), 1):
        place = f"object {row}"
        if not (label := (element.findtext("name") or "").strip()):
            raise InputError("<name> is missing", REPAIR, file, place)
        fields = {child.tag: "".join(child.itertext()).strip() for child in element if child.tag not in _USUAL_TAGS}
        fields |= {a.findtext("name", ""): a.findtext("value", "") for a in element.iterfind("attributes/attribute")}
        degrees, track_id = attributes.take(fields)
        attributes.with_keypoints += element.find("keypoints") is not None
        if (box := _read_box(draft, image, row, element, degrees)) is None:
            draft.report_object(Code.SHAPE_SKIPPED, image, row, f"{label!r} has no <bndbox>")
            continue
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
        draft.add_object(image, draft.label(label, file), row, box, crowd=difficult, track_id=track_id)


def _read_box(draft: Draft, image: int, row: int, element: Element, degrees: float) -> Sequence[float] | None:
    """Also roLabelImg's centre, size and radians, and the four corners that aerial sets have."""
    shapes = [shape for tag in ("robndbox", "bndbox", "polygon") for shape in element.findall(tag) if len(shape)]

    def values(shape: Element, tags: Sequence[str]) -> list[float]:
        file = draft.images[image].label_file
        return [coordinate(shape.findtext(tag), f"<{tag}>", file, f"object {row}") for tag in tags]

    for shape in shapes:
        if shape.find("cx") is not None:
            *box, angle = values(shape, _TURNED)
            return turned(centred_box(*box), math.degrees(angle))
        xs, ys = ([child.tag for child in shape if re.match(rf"{axis}[\d_]", child.tag)] for axis in "xy")
        if len(xs) == len(ys) == 4 and shape.find("xmin") is None:
            return values(shape, [tag for pair in zip(xs, ys, strict=True) for tag in pair])
        if shape.tag != "polygon":
            return turned(values(shape, _CORNERS), degrees)
    return None
