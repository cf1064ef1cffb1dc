"""CVAT's own XML, version 1.1: for images and for video."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement

from foveal.core.errors import InputError
from foveal.geometry import MASKS
from foveal.geometry.masks import Polygons
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code
from foveal.labels.formats.cvat_shapes import ENCLOSING, Shape, add_shapes, box_skeletons, fields_of, written_shapes
from foveal.labels.formats.cvat_tracks import read_tracks
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR, read_xml
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import name_of, split_in_name, suffix_of
from foveal.labels.intake.numbers import stated_size
from foveal.labels.intake.text import read_head
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import text_elements
from foveal.labels.output.outlines import single_ring

HOLDS = Holds(geometries=(MASKS,), tracks=True, sequences=True, unused_classes=True)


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
        for label in root.findall("meta/*/labels/label[name]"):
            # Those with a parent name a skeleton's points.
            if not label.findtext("parent"):
                draft.label(label.findtext("name", ""), file)
        attributes = Attributes()
        attributes.with_keypoints = box_skeletons(root, file)
        elements = root.findall("image")
        if elements and root.find("track") is not None:
            raise InputError("has both images and tracks", "Export it for images, or for video.", file)
        if not elements and (root.find("track") is not None or root.findtext("meta/*/mode") == "interpolation"):
            draft.row_noun = "track"
            read_tracks(draft, file, root)
            for shape in root.iterfind("track/*"):
                attributes.take(fields_of(shape))
        split = split_in_name(root.findtext("meta/*/subset") or "") or draft.folder.split_of(file, by_name=True)
        row = 0
        for element in elements:
            draft.row_noun = "shape"
            _read_image(draft, file, element, split_in_name(element.get("subset", "")) or split, row, attributes)
            row += len(element)
        draft.findings += attributes.findings(file)


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        if split.sequence_indices is None:
            _write_images(split, split_name, output)
        for _, frames, folder in output.sequences(split, split_name):
            _write_video(frames, folder, output)


def _read_image(
    draft: Draft, file: str, element: Element, split: str | None, rows_before: int, attributes: Attributes
) -> None:
    if not (name := element.get("name")):
        raise InputError("an <image> has no name", REPAIR, file)
    place = f"image {name!r}"
    # A tag or a point shows too that the image was looked at.
    seen = bool(len(element) or element.get("background"))
    image = draft.add_image(file, name, split, stated_size(element.get, file, place), listed=True, labelled=seen)
    groups: dict[object, list[tuple[int, Element]]] = {}
    for row, child in enumerate(element, rows_before + 1):
        if child.tag not in ENCLOSING:
            draft.report(Code.SHAPE_SKIPPED, file, f"{place}: a <{child.tag}> labelled {child.get('label')!r}")
        elif child.get("outside") != "1":
            group_id = child.get("group_id", "0")
            groups.setdefault(row if group_id == "0" else (child.get("label"), group_id), []).append((row, child))
    for parts in sorted(parts for group in groups.values() for parts in _objects_in(group)):
        row, first = parts[0]
        label, (_, track_id) = draft.label(first.get("label", ""), file), attributes.take(fields_of(first))
        add_shapes(draft, image, label, row, [Shape.parse(part, file, place) for _, part in parts], track_id)


def _objects_in(group: list[tuple[int, Element]]) -> list[list[tuple[int, Element]]]:
    """Grouped polygons are one object. So are an outline and its box, which is how CVAT imports COCO's objects."""
    polygons = [entry for entry in group if entry[1].tag == "polygon"]
    parts = [[entry] for entry in group if entry[1].tag != "polygon"] + ([polygons] if polygons else [])
    return [group] if len(parts) == 2 and sum(part.tag == "box" for _, part in group) == 1 else parts


def _start_document(split: Split, name: str, mode: str) -> tuple[Element, Element]:
    """The root and its task."""
    root = Element("annotations")
    text_elements(root, version="1.1")
    owner = task = SubElement(SubElement(root, "meta"), "task")
    if mode == "annotation" and name != "all":
        # Datumaro keeps a folder's splits apart only if each is a project's subset.
        owner.tag = "project"
        text_elements(owner, name=name)
        text_elements(task := SubElement(SubElement(owner, "tasks"), "task"), subset=name)
    text_elements(task, id=1, name=name, size=len(split), mode=mode, start_frame=0, stop_frame=len(split) - 1)
    labels = SubElement(owner, "labels")
    for class_name in split.class_map.names:
        text_elements(label := SubElement(labels, "label"), name=class_name)
        if split.track_ids is not None and mode == "annotation":
            declared = SubElement(SubElement(label, "attributes"), "attribute")
            text_elements(declared, name="track_id", mutable=False, input_type="text", default_value="", values="")
    return root, task


def _write_images(split: Split, folder: str, output: Output) -> None:
    root, _ = _start_document(split, folder, "annotation")
    for index, name in output.put_images(split, f"{folder}/images"):
        height, width = map(str, split.sizes[index])
        image = SubElement(root, "image", id=str(index), name=name, width=width, height=height)
        objects = split.objects(index)
        image.attrib |= {} if len(objects) else {"background": "1"}
        for row, (box, mask) in enumerate(zip(objects.boxes.tolist(), objects.column(MASKS), strict=True)):
            parts = list(written_shapes(box, mask))
            for part in parts:
                part.attrib |= {"label": split.class_map.names[objects.classes[row]], "occluded": "0", "z_order": "0"}
                part.attrib |= {"group_id": str(row + 1)} if len(parts) > 1 else {}
                if objects.track_ids is not None and objects.track_ids[row] >= 0:
                    SubElement(part, "attribute", name="track_id").text = str(objects.track_ids[row])
            image.extend(parts)
    output.put_xml(f"{folder}/annotations.xml", root)


def _write_video(split: Split, folder: str, output: Output) -> None:
    root, task = _start_document(split, name_of(folder), "interpolation")
    text_elements(SubElement(task, "original_size"), width=split.sizes[0, 1], height=split.sizes[0, 0])
    tracks: dict[tuple[int, int], dict[int, Element]] = defaultdict(dict)
    spare_id = 0 if split.track_ids is None else int(split.track_ids.max(initial=-1)) + 1
    for frame in range(len(split)):
        output.put_image(split, frame, f"{folder}/images/frame_{frame:06d}{suffix_of(split.path(frame).name)}")
        objects = split.objects(frame)
        for row, (box, mask) in enumerate(zip(objects.boxes.tolist(), objects.column(MASKS), strict=True)):
            mask = Polygons((single_ring(mask),)) if isinstance(mask, Polygons) else mask
            key = (-1 if objects.track_ids is None else int(objects.track_ids[row]), int(objects.classes[row]))
            if key[0] < 0 or frame in tracks[key]:
                key, spare_id = (spare_id, key[1]), spare_id + 1
            tracks[key][frame] = next(written_shapes(box, mask))
    for (track_id, class_index), shapes in sorted(tracks.items()):
        track = SubElement(root, "track", id=str(track_id), label=split.class_map.names[class_index])
        for frame, shape in shapes.items():
            common = shape.attrib | {"keyframe": "1", "occluded": "0", "z_order": "0"}
            SubElement(track, shape.tag, common, frame=str(frame), outside="0")
            if frame + 1 not in shapes and frame + 1 < len(split):
                SubElement(track, shape.tag, common, frame=str(frame + 1), outside="1")
    output.put_xml(f"{folder}/annotations.xml", root)
