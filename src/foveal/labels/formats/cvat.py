"""CVAT's own XML, version 1.1: for images and for video."""

import re
from xml.etree.ElementTree import Element

from foveal.core.errors import InputError
from foveal.geometry import KEYPOINTS, MASKS, ROTATED_BOXES
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code
from foveal.labels.formats.cvat_shapes import ENCLOSING, POINTED, Shape, fields_of, is_outside
from foveal.labels.formats.cvat_skeletons import Drawn, Labels
from foveal.labels.formats.cvat_tracks import read_tracks
from foveal.labels.formats.cvat_writing import write_images, write_video
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR, read_xml
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import name_of, split_in_name
from foveal.labels.intake.numbers import stated_size
from foveal.labels.intake.text import read_head
from foveal.labels.output.folder import Holds, Output

HOLDS = Holds(
    geometries=(MASKS, ROTATED_BOXES, KEYPOINTS), skeleton=("links",), tracks=True, sequences=True, unused_classes=True
)


def find(draft: Draft) -> list[str]:
    files = [file for file in draft.folder.candidates(".xml") if not draft.search.has_stem(name_of(file)[:-4])]
    return [
        file
        for file in files
        if re.search(r"<annotations\b", head := read_head(file, 2048))
        or (name_of(file).lower() == "annotations.xml" and "<annotation>" not in head)
    ]


def read(draft: Draft, files: list[str]) -> None:
    for file in files:
        root = read_xml(file, draft.findings)
        labels, attributes = Labels(draft, file, root), Attributes()
        elements = root.findall("image")
        if elements and root.find("track") is not None:
            raise InputError("has both images and tracks", "Export it for images, or for video.", file)
        if not elements and (root.find("track") is not None or root.findtext("meta/*/mode") == "interpolation"):
            draft.row_noun = "track"
            read_tracks(draft, file, root, labels)
            for shape in root.iterfind("track/*"):
                attributes.take(fields_of(shape))
        split = split_in_name(root.findtext("meta/*/subset") or "") or draft.folder.split_of(file, by_name=True)
        row = 0
        for element in elements:
            draft.row_noun = "shape"
            image = _add_image(draft, file, element, split_in_name(element.get("subset", "")) or split)
            labels.add_objects(image, _read_shapes(draft, file, element, row, attributes))
            row += len(element)
        labels.declare_unused()
        draft.findings += attributes.findings(file)


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        if split.sequence_indices is None:
            write_images(split, split_name, output)
        for _, frames, folder in output.sequences(split, split_name):
            write_video(frames, folder, output)


def _add_image(draft: Draft, file: str, element: Element, split: str | None) -> int:
    if not (name := element.get("name")):
        raise InputError("an <image> has no name", REPAIR, file)
    place = f"image {name!r}"
    # A tag or a point shows too that the image was looked at.
    seen = bool(len(element) or element.get("background"))
    return draft.add_image(file, name, split, stated_size(element.get, file, place), listed=True, labelled=seen)


def _read_shapes(draft: Draft, file: str, element: Element, rows_before: int, attributes: Attributes) -> list[Drawn]:
    place, drawn = f"image {element.get('name')!r}", []
    groups: dict[object, list[tuple[int, Element]]] = {}
    for row, child in enumerate(element, rows_before + 1):
        if child.tag not in (*ENCLOSING, *POINTED):
            draft.report(Code.SHAPE_SKIPPED, file, f"{place}: a <{child.tag}> labelled {child.get('label')!r}")
        elif not is_outside(child):
            group_id = child.get("group_id", "0")
            is_alone = group_id == "0" or child.tag in POINTED
            groups.setdefault(row if is_alone else (child.get("label"), group_id), []).append((row, child))
    for parts in sorted(parts for group in groups.values() for parts in _objects_in(group)):
        row, first = parts[0]
        shapes, (_, track_id) = [Shape.parse(part, file, place) for _, part in parts], attributes.take(fields_of(first))
        drawn.append(Drawn(first.get("label", ""), row, first.get("group_id", "0"), shapes, track_id))
    return drawn


def _objects_in(group: list[tuple[int, Element]]) -> list[list[tuple[int, Element]]]:
    """Grouped polygons are one object. So are an outline and its box, which is how CVAT imports COCO's objects."""
    polygons = [entry for entry in group if entry[1].tag == "polygon"]
    parts = [[entry] for entry in group if entry[1].tag != "polygon"] + ([polygons] if polygons else [])
    return [group] if len(parts) == 2 and sum(part.tag == "box" for _, part in group) == 1 else parts
