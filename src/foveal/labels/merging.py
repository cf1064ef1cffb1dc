"""Several data sets as one, joined by class name. A class that a set does not label is not background there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError, first_few
from foveal.core.messages import counted
from foveal.geometry.arrays import Bools, Ints
from foveal.geometry.skeleton import Skeleton
from foveal.labels.checks.duplicates import near_copies_among
from foveal.labels.checks.labels import alike_names, class_counts
from foveal.labels.concatenation import concatenate
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding
from foveal.labels.model_labelled import is_from_names
from foveal.labels.splitting.similarity import Thumbnails, identical_files

_ROLES = ("train", "val", "test")
"""An image that is in several takes the last."""
_TRAIN, _LEFT_OUT = 0, -1
_MOST_COPIES = 4
"""With more look-alikes for each held-out image, they are a fixed camera's frames and no copies."""


def merge_sets(sets: Mapping[str, Dataset]) -> Dataset:
    """By their paths. Beside sets with splits, one with none is for training."""
    _require_names(sets)
    sets = _with_points_named_alike(sets)
    classes, decoding = joint_classes(list(sets.values())), _joint_decoding(sets)
    labelled = labelled_classes(list(sets.values()), classes)
    labelled |= ~labelled.any(axis=0)
    parts, origins, roles = [], [], []
    for number, dataset in enumerate(sets.values()):
        for name, own in dataset.splits.items():
            split = own.with_classes(classes)
            parts.append(replace(split, unlabelled=~(split.labelled & labelled[number]), decoding=decoding))
            origins += [number] * len(split)
            roles += [_ROLES.index(name) if name in _ROLES else _TRAIN] * len(split)
    findings = [*_describe(sets, classes, labelled), *alike_names(classes)]
    whole, role_of = concatenate(parts), np.array(roles)
    if not whole.sequences and any(part.sequences for part in parts):
        findings.append(Code.SETS_JOINED.at(None, "beside still images, the frames of video are stills with no tracks"))
    yielding = np.array([is_from_names(Path(source).expanduser()) for source in sets])[origins]
    whole = _merge_copies(whole, np.array(origins), yielding, role_of, findings)
    _leave_out_look_alikes(whole, np.array(origins), role_of, findings)
    names = ("all",) if all("all" in dataset.splits for dataset in sets.values()) else _ROLES
    members = {name: np.flatnonzero(role_of == role) for role, name in enumerate(names)}
    return Dataset(
        "+".join(dict.fromkeys(dataset.format for dataset in sets.values())),
        classes,
        {name: _part(whole, images) for name, images in members.items() if len(images)},
        (*_own_findings(sets), *findings),
        tuple(chain.from_iterable(dataset.spare_images for dataset in sets.values())),
        tuple(chain.from_iterable(dataset.withheld_images for dataset in sets.values())),
    )


def joint_classes(datasets: Sequence[Dataset]) -> ClassMap:
    """In the order of their ids. A class keeps the id of the first set that has it, unless another class has that."""
    ids: dict[str, int | None] = {}
    for own in (dataset.class_map for dataset in datasets):
        for index in np.flatnonzero(own.indices_in(ClassMap.numbered(ids)) < 0).tolist():
            ids[own.names[index]] = None if own.ids[index] in ids.values() else own.ids[index]
    kept = {name: class_id for name, class_id in ids.items() if class_id is not None}
    renumbered = enumerate((name for name in ids if name not in kept), max(kept.values()) + 1)
    numbers, names = zip(*sorted([*((number, name) for name, number in kept.items()), *renumbered]), strict=True)
    return ClassMap(names, numbers, Skeleton.union((name, _skeleton_of(name, datasets)) for name in names))


def _with_points_named_alike(sets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """A point is spelt as in the first set that names it. Numbered ones take the names of as many of their class."""
    renamed = dict(sets)
    skeletons = {source: own.class_map.skeleton for source, own in sets.items() if own.class_map.skeleton}
    settled: list[tuple[ClassMap, Skeleton]] = []
    for source, skeleton in sorted(skeletons.items(), key=lambda entry: _is_numbered(entry[1])):
        dataset, classes = sets[source], sets[source].class_map
        for other_classes, other in reversed(settled):
            by_order = _is_numbered(skeleton) and classes.indices_in(other_classes).max() >= 0
            indices = skeleton.counterparts_in(other) if by_order else skeleton.indices_in(other)
            names = (name if at < 0 else other.names[at] for name, at in zip(skeleton.names, indices, strict=True))
            skeleton = msgspec.structs.replace(skeleton, names=tuple(names))
        classes = msgspec.structs.replace(classes, skeleton=skeleton)
        splits = {name: replace(split, class_map=classes) for name, split in dataset.splits.items()}
        renamed[source] = replace(dataset, class_map=classes, splits=splits)
        settled.append((classes, skeleton))
    return renamed


def _is_numbered(skeleton: Skeleton) -> bool:
    return all(name.isdecimal() for name in skeleton.names)


def _skeleton_of(name: str, datasets: Sequence[Dataset]) -> Skeleton | None:
    """With every point that some set gives the class."""
    own = (dataset.class_map.skeleton for dataset in datasets if name in dataset.class_map.names)
    joint = Skeleton.union((str(number), each and each.of_class(name)) for number, each in enumerate(own))
    return joint and msgspec.structs.replace(joint, by_class=())


def labelled_classes(datasets: Sequence[Dataset], classes: ClassMap) -> Bools:
    """(S, K) the classes that each set has objects of. To list one is not enough: sets often share a list of names."""
    counts = [sum(class_counts(split.with_classes(classes)) for split in own.splits.values()) for own in datasets]
    return np.array(counts) > 0


def _require_names(sets: Mapping[str, Dataset]) -> None:
    unnamed = [source for source, dataset in sets.items() if _has_found(dataset, Code.CLASS_NAMES_MISSING)]
    if unnamed:
        cause = "its classes have only numbers, and sets are joined by class name"
        raise InputError(cause, "List the names in data.yaml or classes.txt.", unnamed[0])


def _has_found(dataset: Dataset, code: Code) -> bool:
    return any(finding.code == code.slug for finding in dataset.findings)


def _joint_decoding(sets: Mapping[str, Dataset]) -> Decoding:
    """A model has one rule for rotation and one scale. A set with no rotated or deep image has no say in them."""
    rules = {source: next(iter(dataset.splits.values())).decoding for source, dataset in sets.items()}
    turned = {own.apply_exif: source for source, own in rules.items() if _has_found(sets[source], Code.EXIF_ROTATION)}
    if len(turned) == 2:
        cause = f"was labelled after its images' EXIF rotation, but {turned[False]} before"
        raise InputError(cause, "Export one of them again, or choose one rule with --exif.", turned[True])
    decoding = next(iter(rules.values()))
    decoding = msgspec.structs.replace(decoding, apply_exif=next(iter(turned), decoding.apply_exif))
    levels = [(own.black_level, own.white_level) for own in rules.values() if own.white_level]
    return decoding.holding(levels) if levels else decoding


def _own_findings(sets: Mapping[str, Dataset]) -> Iterator[Finding]:
    for source, dataset in sets.items():
        yield from (msgspec.structs.replace(own, file=own.file or source) for own in dataset.findings)


def _describe(sets: Mapping[str, Dataset], classes: ClassMap, labelled: Bools) -> Iterator[Finding]:
    for (source, dataset), has in zip(sets.items(), labelled, strict=True):
        message = f"{dataset.format}, {counted(sum(map(len, dataset.splits.values())), 'image')}"
        if not has.all():
            missing = first_few(repr(classes.names[index]) for index in np.flatnonzero(~has))
            message += f", in which these are not labelled, and so not background: {missing}"
        yield Code.SETS_JOINED.at(source, message)
        own, indices = dataset.class_map, dataset.class_map.indices_in(classes).tolist()
        joint = (classes.ids[index] for index in indices)
        if moved := [f"{name!r} {new}" for name, old, new in zip(own.names, own.ids, joint, strict=True) if old != new]:
            yield Code.SETS_JOINED.at(source, f"these classes get other ids: {first_few(moved)}")


def _merge_copies(whole: Split, origins: Ints, yielding: Bools, roles: Ints, findings: list[Finding]) -> Split:
    """An image of several sets takes each class from the first that labels it there. Changes the (I,) `roles`.

    The (I,) `yielding` images come last, so that a model's labels never replace a person's corrections of them.
    """
    homes, labelled, kept = np.arange(len(whole)), whole.labelled, np.ones(len(whole.boxes), bool)
    for group in identical_files(whole.files.tolist()):
        first, *others = sorted(group, key=yielding.item)
        if not (copies := [image for image in others if origins[image] != origins[first]]):
            continue
        roles[group] = roles[group].max()
        message = f"is the same as {whole.path(first)}, and is kept for {_ROLES[roles[first]]}"
        findings += (Code.IMAGE_SHARED.at(whole.path(image), message) for image in copies)
        for image in () if whole.sequences else copies:
            rows = slice(*whole.offsets[image : image + 2])
            kept[rows] = ~labelled[first, whole.classes[rows]]
            labelled[first] |= labelled[image]
            homes[image], roles[image] = first, _LEFT_OUT
    merged = replace(whole, unlabelled=~labelled).keep_objects(kept)
    return merged.with_owners(homes[merged.owners])


def _leave_out_look_alikes(whole: Split, origins: Ints, roles: Ints, findings: list[Finding]) -> None:
    """Training images that are another set's held-out ones, resized or saved again. Changes the (I,) `roles`."""
    thumbnails = Thumbnails(whole.files.tolist(), whole.decoding)
    for origin in np.unique(origins):
        own = np.flatnonzero((origins == origin) & (roles == _TRAIN))
        held_out = np.flatnonzero((origins != origin) & (roles > _TRAIN))
        if not len(own) or not len(held_out):
            continue
        alike = dict(near_copies_among(thumbnails[own], thumbnails[held_out]))
        if len(alike) > _MOST_COPIES * len(set(alike.values())):
            message = f"{counted(len(alike), 'training image')} of one set, such as this, look like another's held-out"
            findings.append(Code.NEAR_DUPLICATE.at(whole.path(own[min(alike)]), f"{message} ones"))
            alike = {image: other for other, image in near_copies_among(thumbnails[held_out], thumbnails[own])}
        for image, other in alike.items():
            message = f"looks like {whole.path(held_out[other])} in {_ROLES[roles[held_out[other]]]}, and is left out"
            findings.append(Code.IMAGE_SHARED.at(whole.path(own[image]), message))
        roles[own[list(alike)]] = _LEFT_OUT


def _part(whole: Split, images: Ints) -> Split:
    part = whole.take(images)
    if part.sequence_indices is not None:
        used, indices = np.unique(part.sequence_indices, return_inverse=True)
        part = replace(part, sequences=tuple(part.sequences[index] for index in used), sequence_indices=indices)
    return replace(part, unlabelled=None) if part.labelled.all() else part
