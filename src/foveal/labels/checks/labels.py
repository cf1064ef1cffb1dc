"""What can be told from the labels alone, and so is checked on every read."""

import os
import re
from collections.abc import Iterator

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import first_few
from foveal.core.messages import counted
from foveal.geometry.arrays import Ints
from foveal.labels.checks.keypoints import check_keypoints
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding
from foveal.labels.groups import grouped


def check_labels(dataset: Dataset) -> Iterator[Finding]:
    yield from _check_classes(dataset)
    yield from check_keypoints(dataset)
    yield from _check_shared_files(dataset)
    for name, split in dataset.splits.items():
        yield from _check_split(name, split)


def class_counts(split: Split) -> Ints:
    """(C,) objects of each class, crowds aside."""
    return np.bincount(split.classes[~split.crowd], minlength=len(split.class_map))


def _check_classes(dataset: Dataset) -> Iterator[Finding]:
    names = dataset.class_map.names
    counts = {name: class_counts(split) for name, split in dataset.splits.items()}
    used = np.sum(list(counts.values()), axis=0) > 0
    if len(unused := np.flatnonzero(~used)):
        yield Code.CLASS_UNUSED.at(None, first_few((repr(names[index]) for index in unused), 10), len(unused))
    for index in np.flatnonzero(used):
        if lacking := [split for split, count in counts.items() if not count[index]]:
            verb = "has" if len(lacking) == 1 else "have"
            yield Code.CLASS_ABSENT.at(None, f"{' and '.join(lacking)} {verb} no {names[index]!r}")
    yield from alike_names(dataset.class_map)


def alike_names(classes: ClassMap) -> Iterator[Finding]:
    for alike in grouped(classes.names, lambda name: re.sub(r"[\s_-]", "", name.casefold())).values():
        if len(alike) > 1:
            yield Code.CLASS_NAMES_ALIKE.at(None, " and ".join(map(repr, alike)), len(alike))


def _check_shared_files(dataset: Dataset) -> Iterator[Finding]:
    homes: dict[bytes, str] = {}
    for name, split in dataset.splits.items() if len(dataset.splits) > 1 else ():
        for file in split.files.tolist():
            # Missing images of different splits may share a made-up path.
            if homes.setdefault(file, name) != name and os.path.exists(file):  # noqa: PTH110
                yield Code.SPLIT_LEAK.at(os.fsdecode(file), f"is in {homes[file]} and in {name}")


def _check_split(name: str, split: Split) -> Iterator[Finding]:
    if empty := int((np.diff(split.offsets) == 0).sum()):
        yield Code.BACKGROUND.at(None, f"{name}: {empty:,} of {counted(len(split), 'image')}", empty)
    # A region that is ignored for every class, as KITTI's DontCare is, counts once.
    if crowds := len(np.unique(np.column_stack([split.owners[split.crowd], split.boxes[split.crowd]]), axis=0)):
        total = int((~split.crowd).sum()) + crowds
        code = Code.MOSTLY_CROWDS if 2 * crowds > total else Code.CROWDS
        yield code.at(None, f"{name}: {crowds:,} of {counted(total, 'object')} ({crowds / total:.0%})", crowds)
    if split.masks and (bare := int((~split.masks.present).sum())):
        yield Code.MASK_MISSING.at(None, f"{name}: {bare:,} of {counted(len(split.boxes), 'object')}", bare)
    if split.unlabelled is not None and (partial := int(split.unlabelled.any(axis=1).sum())):
        yield Code.CLASS_UNLABELLED.at(None, f"{name}: {partial:,} of {counted(len(split), 'image')}", partial)
    if split.track_ids is not None:
        tracked = split.track_ids >= 0
        pairs = np.stack([split.owners[tracked], split.track_ids[tracked]], axis=1)
        pairs = pairs[np.lexsort(pairs.T[::-1])]
        for image, track in pairs[1:][(pairs[1:] == pairs[:-1]).all(axis=1)].tolist():
            yield Code.TRACK_REPEATED.at(split.path(image), f"track {track}")
