"""Reads the one set or the several that a command is given."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from foveal.core.errors import InputError
from foveal.core.sources import Sources, paths_of
from foveal.labels.checks.labels import class_counts
from foveal.labels.dataset import Dataset
from foveal.labels.merging import joint_classes, labelled_classes, merge_sets
from foveal.labels.splitting.roles import IMAGES, train_and_val


def read_sets(
    sources: Sources, read: Callable[[str], Dataset], holds_out: bool = False, **known: Mapping[str, str]
) -> Dataset:
    """One set as it is, or several as one.

    With `holds_out`, each of several gives a part for validation if the others' would not score all of its classes.
    `known` is as in `train_and_val`.
    """
    sets = {path: read(path) for path in paths_of(sources)}
    if len(sets) == 1:
        return next(iter(sets.values()))
    parted = _with_hold_outs(sets, known) if holds_out else {}
    held_out = tuple(dataset.splits["val"].fingerprint()[IMAGES] for dataset in parted.values())
    return replace(merge_sets(sets | parted), held_out=held_out)


def _with_hold_outs(sets: Mapping[str, Dataset], known: Mapping[str, Mapping[str, str]]) -> dict[str, Dataset]:
    """Each is parted as it would be alone, so a model that was trained on one of them is still scored fairly."""
    datasets, parted = list(sets.values()), {}
    classes = joint_classes(datasets)
    validated = np.zeros(len(classes), bool)
    for val in (dataset.splits["val"] for dataset in datasets if "val" in dataset.splits):
        validated |= class_counts(val.with_classes(classes)) > 0
    used = labelled_classes(datasets, classes)
    for (source, dataset), labelled in zip(sets.items(), used, strict=True):
        own = dataset.splits
        if "val" in own or own.keys() == {"test"} or not (labelled & ~validated).any():
            continue
        try:
            train, val = train_and_val(dataset, **known)
        except InputError:  # It has too few images, and all are trained on.
            continue
        test = {"test": own["test"]} if "test" in own else {}
        parted[source] = replace(dataset, splits={"train": train, "val": val, **test})
    return parted
