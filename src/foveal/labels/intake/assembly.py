"""From a reader's draft to a `Dataset`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Dataset, Split, offsets_of, pack_paths
from foveal.labels.findings import Code
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import name_of, stem_of
from foveal.labels.intake.image_search import image_stem
from foveal.labels.intake.pairing import ExifRule, choose_decoding, report_images, settle_claims, settle_sizes
from foveal.labels.intake.repairs import repair_objects
from foveal.labels.intake.unlabelled import NOT_FOR_TRAINING, settle_unlabelled, spare_and_withheld

SPLIT_NAMES = ("train", "val", "test", "all")


def assemble(draft: Draft, format: str, exif: ExifRule, crowds_as_objects: bool, require_images: bool) -> Dataset:
    source = draft.folder.chosen or draft.folder.root
    records = draft.records()
    if not len(records):
        raise _no_objects(draft, source)
    settle_claims(draft)
    settle_unlabelled(draft)
    _split_by_image_folders(draft)
    _train_on_further_batches(draft)
    decoding = choose_decoding(draft, exif)
    report_images(draft, require_images)
    sizes = settle_sizes(draft, decoding)
    members, stand_ins = _sort_into_splits(draft, require_images)
    owners = stand_ins[records["image"]]
    repaired = repair_objects(draft, owners, sizes)
    if not repaired.kept.any():
        raise _no_objects(draft, source)
    class_map, class_indices = _order_classes(draft)

    rows = np.flatnonzero(repaired.kept)
    rows = rows[np.argsort(owners[rows], kind="stable")]
    scores, tracks, images = records["score"][rows], records["track_id"][rows], draft.images
    shapes: dict[str, Any] = {field: column[rows] for field, column in repaired.shapes.items()}
    whole = Split(
        class_map,
        pack_paths(_path(draft, image) for image in images),
        sizes,
        offsets_of(np.bincount(owners[rows], minlength=len(images))),
        repaired.boxes[rows],
        class_indices[records["label"][rows]],
        records["crowd"][rows] & (records["region"][rows] | (not crowds_as_objects)),
        repaired.areas[rows],
        class_aliases=draft.class_aliases,
        decoding=decoding,
        masks=repaired.masks[rows],
        scores=None if np.isnan(scores).all() else np.nan_to_num(scores.clip(-1e30, 1e30), nan=1).astype(np.float32),
        track_ids=tracks if (tracks >= 0).any() else None,
        **shapes,
    )
    whole = replace(whole, unlabelled=_unlabelled_classes(whole, images))
    splits = {name: _split(whole, draft, members[name]) for name in SPLIT_NAMES if name in members}
    return Dataset(format, class_map, splits, tuple(draft.findings), *spare_and_withheld(draft))


def _no_objects(draft: Draft, source: str) -> InputError:
    reasons = [finding for finding in draft.findings if finding.level == "warning"]
    cause = "the labels hold no usable objects" + (f" ({reasons[-1]})" if reasons else "")
    return InputError(cause, "Export the labels again, with boxes, polygons, masks or skeletons.", source)


def _path(draft: Draft, image: DraftImage) -> str:
    """A missing image gets a path that has its name and stays within the set."""
    if image.match:
        return image.match.path
    name = name_of(image.written.replace("\\", "/").replace("\0", ""))[-200:]
    return f"{draft.search.folder.root}/{name if name.strip('.') else 'unnamed'}"


def _split_by_image_folders(draft: Draft) -> None:
    """Where the labels lie together, and only the images are in `train/` and `val/`."""
    if not any(image.split for image in draft.images):
        splits = [draft.search.folder.split_of(image.match.path) if image.match else None for image in draft.images]
        if len(set(splits) - {None}) > 1:
            for image, split in zip(draft.images, splits, strict=True):
                image.split = split or "train"


def _train_on_further_batches(draft: Draft) -> None:
    """A file such as `batch2.csv` beside `train.csv`, unless it repeats images, or may be for scoring or a model's."""
    unplaced = [index for index, image in enumerate(draft.images) if image.match and not image.split]
    if not unplaced or not any(image.split == "train" for image in draft.images):
        return
    records = draft.records()
    scored = set(records["image"][~np.isnan(records["score"])].tolist())
    known = {stem_of(image.match.path) for image in draft.images if image.match and image.split}
    batches = grouped(unplaced, lambda index: draft.images[index].label_file)
    for file, indices in batches.items():
        images = [draft.images[index] for index in indices]
        repeats = any(image_stem(image.written) in known for image in images)
        unfit = draft.search.has_stem(stem_of(file)) or NOT_FOR_TRAINING.search(draft.folder.relative(file))
        if not (repeats or unfit or scored.intersection(indices)):
            for image in images:
                image.split = "train"


def _sort_into_splits(draft: Draft, require_images: bool) -> tuple[dict[str, list[int]], Ints]:
    """Each split's images, and (I,) the image that takes each one's objects: itself, an earlier listing, or -1."""
    named = {image.split for image in draft.images} - {None}
    default = "all" if not named else None if named & {"train", "all"} else "train"
    members: dict[str, list[int]] = {}
    stand_ins = np.full(len(draft.images), -1)
    firsts: dict[tuple[str, str], int] = {}
    for index, image in enumerate(draft.images):
        if image.left_out or (require_images and not image.header):
            continue
        if (split := image.split or default) is None:
            draft.report(Code.OUTSIDE_SPLITS, image.label_file, f"{image.written!r} is left out")
            continue
        stand_ins[index] = first = firsts.setdefault((split, image.match.path), index) if image.match else index
        if first == index:
            members.setdefault(split, []).append(index)
        else:
            _report_repeat(draft, draft.images[first], image)
    return members, stand_ins


def _report_repeat(draft: Draft, first: DraftImage, again: DraftImage) -> None:
    """Only two listings of one path, in one label file, are known to mean one image."""
    if first.label_file != again.label_file:
        remedy = "Name the label file to use in place of the folder, or remove the other."
        raise InputError(f"labels {again.written!r}, and so does {first.label_file}", remedy, again.label_file)
    paths = (re.findall(r"[^/\\]*[^/\\.]", image.written)[::-1] for image in (first, again))
    if any(ours != theirs for ours, theirs in zip(*paths, strict=False)):
        cause = f"{first.written!r} and {again.written!r} would both be {_path(draft, again)}"
        raise InputError(cause, "Put the images back in their folders, or remove one entry.", again.label_file)
    draft.report(Code.IMAGE_REPEATED, again.label_file, repr(again.written))


def _order_classes(draft: Draft) -> tuple[ClassMap, Ints]:
    """The classes in the order of their ids, and each draft label's index there. One with no id gets a free one."""
    ids: dict[int, int] = {}
    taken: set[int] = set()
    for label, class_id in draft.class_ids.items():
        if class_id not in taken:
            ids[label] = class_id
            taken.add(class_id)
    unnumbered = [label for _, label in sorted(draft.labels.items()) if label not in ids]
    ids |= {label: class_id for class_id, label in enumerate(unnumbered, max(taken, default=-1) + 1)}
    order, names = sorted(ids, key=ids.__getitem__), list(draft.labels)
    classes = ClassMap(tuple(names[label] for label in order), tuple(ids[label] for label in order), draft.skeleton)
    return classes, np.argsort(order)


def _unlabelled_classes(whole: Split, images: list[DraftImage]) -> Bools | None:
    """(I, K) by the rule of LVIS (Gupta et al., 2019)."""
    partial = [(index, image) for index, image in enumerate(images) if image.incomplete or image.absent is not None]
    if not partial:
        return None
    columns = {name: index for index, name in enumerate(whole.class_map.names)}
    unlabelled = np.zeros((len(images), len(columns)), bool)
    for index, image in partial:
        unlabelled[index] = image.absent is not None
        unlabelled[index, whole.classes[slice(*whole.offsets[index : index + 2])]] = False
        unlabelled[index, [columns[name] for name in image.absent or () if name in columns]] = False
        unlabelled[index, [columns[name] for name in image.incomplete if name in columns]] = True
    return unlabelled if unlabelled.any() else None


def _split(whole: Split, draft: Draft, members: list[int]) -> Split:
    images = [draft.images[index] for index in members]
    split = whole.take(members)
    ids = [image.id for image in images if image.id is not None]
    if len(set(ids)) == len(images):
        split = replace(split, image_ids=ids)
    if all(image.sequence >= 0 for image in images):
        used, indices = np.unique([image.sequence for image in images], return_inverse=True)
        sequences, frames = tuple(draft.sequences[index] for index in used), np.array([i.frame for i in images])
        split = replace(split, sequences=sequences, sequence_indices=indices, frames=frames)
    return split
