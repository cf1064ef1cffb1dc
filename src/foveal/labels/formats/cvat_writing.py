"""A split as CVAT's XML, for images or for video."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import count
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import MASKS, ROTATED_BOXES
from foveal.geometry.masks import Polygons, mask_array
from foveal.labels.dataset import Split
from foveal.labels.formats.cvat_shapes import written_shapes
from foveal.labels.formats.cvat_skeletons import BOX_SUFFIX, written_labels, written_skeleton
from foveal.labels.intake.folder import name_of, suffix_of
from foveal.labels.intake.shapes import box_of_keypoints
from foveal.labels.output.folder import Output
from foveal.labels.output.formatting import text_elements
from foveal.labels.output.outlines import single_ring
from foveal.labels.output.points import class_points

_PLAIN = {"occluded": "0", "z_order": "0"}


def write_images(split: Split, folder: str, output: Output) -> None:
    root, _ = _start_document(split, folder, "annotation")
    for index, name in output.put_images(split, f"{folder}/images"):
        height, width = map(str, split.sizes[index])
        image = SubElement(root, "image", id=str(index), name=name, width=width, height=height)
        objects = split.objects(index)
        image.attrib |= {} if len(objects) else {"background": "1"}
        for row, (parts, is_implied) in enumerate(_elements(objects)):
            kept = parts[-1:] if is_implied else parts
            for part in kept:
                part.attrib |= _PLAIN | ({"group_id": str(row + 1)} if len(kept) > 1 else {})
                if objects.tracks[row] >= 0:
                    SubElement(part, "attribute", name="track_id").text = str(objects.tracks[row])
            image.extend(kept)
    output.put_xml(f"{folder}/annotations.xml", root)


def write_video(split: Split, folder: str, output: Output) -> None:
    root, task = _start_document(split, name_of(folder), "interpolation")
    text_elements(SubElement(task, "original_size"), width=split.sizes[0, 1], height=split.sizes[0, 0])
    tracks: dict[tuple[int, int], dict[int, tuple[list[Element], bool]]] = defaultdict(dict)
    spare_ids = count(0 if split.track_ids is None else int(split.track_ids.max(initial=-1)) + 1)
    for frame in range(len(split)):
        output.put_image(split, frame, f"{folder}/images/frame_{frame:06d}{suffix_of(split.path(frame).name)}")
        objects = _with_one_shape(split.objects(frame), output)
        for track_id, label, elements in zip(objects.tracks.tolist(), objects.classes, _elements(objects), strict=True):
            is_free = track_id >= 0 and frame not in tracks[track_id, label]
            tracks[track_id if is_free else next(spare_ids), label][frame] = elements
    for group, ((track_id, _), frames) in enumerate(sorted(tracks.items()), 1):
        shapes = {frame: parts[0] for frame, (parts, _) in frames.items()}
        skeletons = {frame: parts[1] for frame, (parts, _) in frames.items() if len(parts) > 1}
        if all(is_implied for _, is_implied in frames.values()):
            shapes, skeletons = skeletons, {}
        grouping = {"group_id": str(group)} if skeletons else {}
        _fill_track(SubElement(root, "track", grouping, id=str(track_id)), shapes, len(split))
        if skeletons:
            _fill_track(SubElement(root, "track", grouping, id=str(next(spare_ids))), skeletons, len(split))
    output.put_xml(f"{folder}/annotations.xml", root)


def _with_one_shape(objects: Instances, output: Output) -> Instances:
    """A track has one in each frame."""
    if objects.masks is None:
        return objects
    rotated, has_mask = objects.column(ROTATED_BOXES), MASKS.present(objects.masks)
    output.losses["rotated boxes of objects that have a mask: {}"] += int(
        ROTATED_BOXES.present(rotated[has_mask]).sum()
    )
    masks = (Polygons((single_ring(mask),)) if isinstance(mask, Polygons) else mask for mask in objects.masks)
    return objects.replace(masks=mask_array(masks), rotated_boxes=np.where(has_mask[:, None], 0, rotated))


def _elements(objects: Instances) -> Iterator[tuple[list[Element], bool]]:
    """Each object's shapes with its skeleton last, and whether that alone gives it back."""
    points, rotated = class_points(objects), objects.column(ROTATED_BOXES).tolist()
    for row, (box, mask) in enumerate(zip(objects.boxes.tolist(), objects.column(MASKS), strict=True)):
        parts, label = list(written_shapes(box, mask, rotated[row])), str(objects.names[row])
        names, own = points[row] if points else ((), np.zeros((0, 3)))
        for part in parts:
            part.set("label", label + BOX_SUFFIX if names else label)
        if around := box_of_keypoints(own.ravel().tolist()):
            parts.append(written_skeleton(names, own, box))
            parts[-1].set("label", label)
        is_plain = mask is None and not any(rotated[row])
        yield parts, bool(around and is_plain and np.allclose(around, box, rtol=0, atol=0.01))


def _fill_track(track: Element, shapes: dict[int, Element], length: int) -> None:
    def add(shape: Element, frame: int, **changes: str) -> None:
        track.append(copy := deepcopy(shape))
        del copy.attrib["label"]
        copy.attrib |= _PLAIN | {"frame": str(frame)}
        for part in (copy, *copy):
            part.attrib = {"outside": "0", **part.attrib, "keyframe": "1", **changes}

    for frame, shape in shapes.items():
        track.set("label", shape.attrib["label"])
        add(shape, frame)
        if frame + 1 not in shapes and frame + 1 < length:
            add(shape, frame + 1, outside="1")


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
    labels, skeleton = SubElement(owner, "labels"), split.class_map.skeleton
    for class_name in split.class_map.names:
        points = skeleton.of_class(class_name) if skeleton else None
        text_elements(plain := SubElement(labels, "label"), name=class_name + BOX_SUFFIX if points else class_name)
        for label in [plain, written_labels(labels, class_name, points)] if points else [plain]:
            if split.track_ids is not None and mode == "annotation":
                declared = SubElement(SubElement(label, "attributes"), "attribute")
                text_elements(declared, name="track_id", mutable=False, input_type="text", default_value="", values="")
    return root, task
