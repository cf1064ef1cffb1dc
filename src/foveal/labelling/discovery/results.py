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
from foveal.geometry.arrays import Ints, Pixels
from foveal.labelling.discovery.folder import DiscoveryFolder, Plan, write_labels
from foveal.labelling.discovery.journal import Entry
from foveal.labelling.maskcut.grouping import group
from foveal.labelling.maskcut.sheets import close_up, thumbnail
from foveal.media.images import encode_image, read_image

_SHOWN_IMAGES, _SHOWN_MEMBERS = 30, 40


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
