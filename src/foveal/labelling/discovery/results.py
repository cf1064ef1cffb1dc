"""What a finished discovery leaves for people: labels, groups, and sheets to look at."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.drawing import contact_sheet
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.messages import progress_of
from foveal.core.preprocessing import paint, resize
from foveal.geometry import MASKS
from foveal.geometry.arrays import Ints, Pixels
from foveal.geometry.warps import Warp
from foveal.labelling.discovery.folder import DiscoveryFolder, Entry, Plan, write_labels
from foveal.labelling.maskcut.grouping import group
from foveal.media.images import encode_image, read_image

_SHOWN_IMAGES, _SHOWN_MEMBERS = 30, 40
_IMAGE_SIDE, _OBJECT_SIDE = 320, 128
_MARGIN = 0.15


def write_results(folder: DiscoveryFolder, plan: Plan, root: Path, entries: Sequence[Entry]) -> int:
    """Returns the number of groups."""
    found = [entry.objects() for entry in entries]
    write_labels(folder.labels, entries)
    pictures = [
        thumbnail(image, found[index])
        for index in _spread(len(entries), _SHOWN_IMAGES)
        for image in _read(root, plan, entries[index])
    ]
    _write_sheet(folder.path / "sheet.jpg", pictures, columns=6)
    objects = Instances.concatenate(found)
    if objects.embeddings is None:
        return 0
    groups = group(objects.embeddings, plan.groups, plan.seed)
    owners = np.repeat(range(len(found)), list(map(len, found)))
    names = [f"group-{number:02d}" for number in range(1, len(groups) + 1)]
    classes = np.zeros(len(objects), np.int64)
    for index in progress_of(range(len(groups)), "Drawing groups"):
        members = groups[index]
        classes[members] = index
        shown = members[_spread(len(members), _SHOWN_MEMBERS)].tolist()
        pictures = [
            close_up(image, objects[member]) for member in shown for image in _read(root, plan, entries[owners[member]])
        ]
        _write_sheet(folder.path / "groups" / f"{names[index]}.jpg", pictures, columns=8)
    class_map = ClassMap(tuple(names), tuple(range(1, len(names) + 1)))
    write_labels(folder.path / "groups" / "labels.json", entries, class_map, classes)
    return len(groups)


def _spread(count: int, most: int) -> Ints:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _read(root: Path, plan: Plan, entry: Entry) -> list[Pixels]:
    """The image, or nothing if it has gone or changed since: a picture is not worth failing for."""
    with suppress(InputError):
        if (image := read_image(root / entry.file, plan.decoding)).shape[:2] == (entry.height, entry.width):
            return [image]
    return []


def _write_sheet(path: Path, pictures: Sequence[Pixels], columns: int) -> None:
    if pictures:
        write_atomically(path, encode_image(contact_sheet(pictures, min(columns, len(pictures)))))


def thumbnail(image: Pixels, objects: Instances) -> Pixels:
    """Each object in a colour of its own."""
    height, width = image.shape[:2]
    size = max(1, _IMAGE_SIDE * height // max(height, width)), max(1, _IMAGE_SIDE * width // max(height, width))
    apart = objects.replace(classes=np.arange(len(objects)), class_map=ClassMap.numbered([""] * len(objects)))
    return apart.warp(Warp.crop((0, 0, width, height), (height, width), size)).draw(resize(image, *size))


def close_up(image: Pixels, one: Instances) -> Pixels:
    """A square around one object, in which all else is faded."""
    (height, width), box = image.shape[:2], one.boxes[0].astype(float)
    side = (1 + 2 * _MARGIN) * (box[2:] - box[:2]).max()
    left, top = (box[:2] + box[2:] - side) / 2
    warp = Warp.crop((left, top, left + side, top + side), (height, width), (_OBJECT_SIDE, _OBJECT_SIDE))
    picture = np.full((_OBJECT_SIDE, _OBJECT_SIDE, 3), 255, np.uint8)
    paint(image, warp, picture)
    faded = picture // 3 + np.uint8(170)
    for patch in filter(None, one.warp(warp).column(MASKS)):
        faded[patch.region][patch.bitmap] = picture[patch.region][patch.bitmap]
    return faded
