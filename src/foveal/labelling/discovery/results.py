"""What a finished discovery leaves for people: labels, groups, and sheets to look at."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import progress_of
from foveal.core.preprocessing import paint
from foveal.geometry import MASKS
from foveal.geometry.arrays import Pixels
from foveal.geometry.warps import Warp
from foveal.labelling.discovery.folder import DiscoveryFolder, Entry, Plan, write_labels
from foveal.labelling.maskcut.grouping import group
from foveal.labelling.sheets import drawn_small, spread, write_sheet
from foveal.media.images import read_image

_SHOWN_IMAGES, _SHOWN_MEMBERS = 30, 40
_OBJECT_SIDE = 128
_MARGIN = 0.15


def write_results(folder: DiscoveryFolder, plan: Plan, root: Path, entries: Sequence[Entry]) -> int:
    """Returns the number of groups."""
    found = [entry.objects() for entry in entries]
    write_labels(folder.labels, entries)
    pictures = [
        thumbnail(image, found[index])
        for index in spread(len(entries), _SHOWN_IMAGES)
        for image in _read(root, plan, entries[index])
    ]
    write_sheet(folder.path / "sheet.jpg", pictures, columns=6)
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
        shown = members[spread(len(members), _SHOWN_MEMBERS)].tolist()
        pictures = [
            close_up(image, objects[member]) for member in shown for image in _read(root, plan, entries[owners[member]])
        ]
        write_sheet(folder.path / "groups" / f"{names[index]}.jpg", pictures, columns=8)
    class_map = ClassMap(tuple(names), tuple(range(1, len(names) + 1)))
    write_labels(folder.path / "groups" / "labels.json", entries, class_map, classes)
    return len(groups)


def _read(root: Path, plan: Plan, entry: Entry) -> list[Pixels]:
    """The image, or nothing if it has gone or changed since: a picture is not worth failing for."""
    with suppress(InputError):
        if (image := read_image(root / entry.file, plan.decoding)).shape[:2] == (entry.height, entry.width):
            return [image]
    return []


def thumbnail(image: Pixels, objects: Instances) -> Pixels:
    """Each object in a colour of its own."""
    apart = objects.replace(classes=np.arange(len(objects)), class_map=ClassMap.numbered([""] * len(objects)))
    return drawn_small(image, apart)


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
