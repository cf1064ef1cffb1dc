"""The one way out for labelled data, be it a user's labels or a model's predictions."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError, suggest
from foveal.core.files import PARTIAL_SUFFIX, require_unused, writing
from foveal.core.instances import Instances
from foveal.geometry import BOXES, GEOMETRIES, KEYPOINTS, Geometry
from foveal.geometry.arrays import Size
from foveal.geometry.boxes import box_sides
from foveal.geometry.masks import mask_array
from foveal.geometry.skeleton import Skeleton, pairs_by_name
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding
from foveal.labels.formats import WRITERS
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.points import with_visibilities
from foveal.labels.reading import require_known_sizes


def require_writable(format: str) -> None:
    if format not in WRITERS:
        raise InputError(f"Foveal does not write {format!r}", suggest(format, WRITERS))


def write_dataset(dataset: Dataset, out: Path, format: str) -> tuple[Dataset, list[Finding]]:
    """Labels and copies of the images, into a new or empty folder that a failure leaves empty.

    Returns the objects that were written, and what the format could not hold.
    """
    require_writable(format)
    writer = WRITERS[format]
    given = sum(map(len, dataset.splits.values()))
    dataset = _with_known_sizes(dataset, format)
    output = Output(out / PARTIAL_SUFFIX)
    holds = replace(writer.HOLDS, geometries=_held(dataset, writer.HOLDS))
    output.losses = _losses(dataset, holds)
    left_out = given - sum(map(len, dataset.splits.values()))
    output.losses["missing or broken images whose size is not in the labels, left out: {}"] = left_out
    dataset = _within(dataset, holds)
    with writing(out):
        require_unused(out)
        output.folder.mkdir(parents=True)
        try:
            writer.write(dataset, output)
            for part in list(output.folder.iterdir()):
                part.rename(out / part.name)
        finally:
            shutil.rmtree(output.folder, ignore_errors=True)
    losses = [Code.NOT_WRITTEN.at(None, what.format(f"{count:,}")) for what, count in output.losses.items() if count]
    return dataset, [*losses, *output.findings]


def write_predictions(
    found: Sequence[Instances], class_map: ClassMap, out: Path, format: str, decoding: Decoding
) -> list[Finding]:
    """As pre-labels. Each `Instances` must come from an image file."""
    frames = [objects.frame for objects in found if objects.frame]
    files = [frame.source for frame in frames if isinstance(frame.source, Path)]
    sizes = [(frame.height, frame.width) for frame in frames]
    split = split_of_predictions(found, files, sizes, class_map, decoding)
    return write_dataset(Dataset("predictions", class_map, {"all": split}), out, format)[1]


def split_of_predictions(
    found: Sequence[Instances], files: Sequence[Path], sizes: Sequence[Size], class_map: ClassMap, decoding: Decoding
) -> Split:
    split = Split.from_instances(class_map, files, sizes, list(map(_without_empty_masks, found)))
    # Boxes with no area would be dropped, with a warning, by whatever reads the labels.
    return replace(split.keep_objects(box_sides(split.boxes).min(axis=1) > 0.01), decoding=decoding)


def _without_empty_masks(objects: Instances) -> Instances:
    if objects.masks is None:
        return objects
    return objects.replace(masks=mask_array(mask if mask.area() else None for mask in objects.masks))


def _with_known_sizes(dataset: Dataset, format: str) -> Dataset:
    """Still images of unknown size are left out, unless most are such. Video stays whole, and MOT needs no size."""
    splits = {}
    for name, split in dataset.splits.items():
        known = split.sizes[:, 0] > 0
        if not split.sequences and 2 * known.sum() >= len(split):
            split = split.take(np.flatnonzero(known))
        if not (split.sequences and format == "mot"):
            require_known_sizes([split])
        splits[name] = split
    return replace(dataset, splits=splits)


def _held(dataset: Dataset, holds: Holds) -> tuple[Geometry, ...]:
    """Where there is room for one, that is keypoints, which no box can stand for, or else what most objects have."""
    counts = {own: sum(int(split.present(own).sum()) for split in dataset.splits.values()) for own in holds.geometries}
    if not (holds.one_geometry and any(counts.values())):
        return holds.geometries
    return (KEYPOINTS if counts.get(KEYPOINTS) else max(counts, key=counts.__getitem__),)


def _within(dataset: Dataset, holds: Holds) -> Dataset:
    """Without what the format has no place for, and with a model's confidences in its keypoints as visibilities."""
    classes = dataset.class_map
    classes = classes if KEYPOINTS in holds.geometries else msgspec.structs.replace(classes, skeleton=None)
    lost: dict[str, Any] = {own.field: None for own in GEOMETRIES[1:] if own not in holds.geometries}
    splits = {}
    for name, given in dataset.splits.items():
        split = with_visibilities(replace(given, class_map=classes, **lost))
        splits[name] = split if holds.crowds else split.keep_objects(~split.crowd)
    return replace(dataset, class_map=classes, splits=splits)


def _skeleton_losses(skeleton: Skeleton, holds: Holds) -> dict[str, int]:
    """Pairs that the points' names give are not lost."""
    lost = {
        "links": ("links between keypoints: {}", len(skeleton.links)),
        "pairs": (
            "mirror pairs: {}",
            len({*map(frozenset, skeleton.pairs)} - {*map(frozenset, pairs_by_name(skeleton.names))}),
        ),
        "sigmas": ("the keypoints' sigmas: {}", len(skeleton.sigmas)),
    }
    return dict(loss for field, loss in lost.items() if field not in holds.skeleton)


def _losses(dataset: Dataset, holds: Holds) -> Counter[str]:
    losses: Counter[str] = Counter()
    classes = dataset.class_map
    used = np.zeros(len(classes), bool)
    for split in dataset.splits.values():
        written = ~split.crowd | holds.crowds
        used[split.classes[written]] = True
        losses["crowd or difficult objects, left out: {}"] += int((~written).sum())
        for geometry in GEOMETRIES:
            if geometry not in (BOXES, *holds.geometries):
                lost = split.present(geometry) & written
                losses[f"{geometry.plural}, reduced to their boxes: {{}}"] += int(lost.sum())
        if split.scores is not None and not holds.scores:
            losses["scores: {}"] += int(written.sum())
        if split.track_ids is not None and not holds.tracks:
            losses["track ids: {}"] += int(((split.track_ids >= 0) & written).sum())
        if not holds.sequences:
            losses["sequences, whose frames become still images: {}"] += len(split.sequences)
        if split.unlabelled is not None and not holds.unlabelled_classes:
            partial = "images whose unlabelled classes become background (--to coco keeps them unlabelled): {}"
            losses[partial] += int(split.unlabelled.any(axis=1).sum())
        if not split.decoding.apply_exif:
            losses["the rule to ignore EXIF rotation (read the copy with --exif ignore)"] = 1
    if classes.skeleton and KEYPOINTS in holds.geometries:
        losses.update(_skeleton_losses(classes.skeleton, holds))
    if not holds.class_ids:
        changed = sum(class_id != index for index, class_id in enumerate(classes.ids))
        losses["class ids other than 0, 1, 2, ... (the names are kept): {}"] = changed
    if not holds.unused_classes:
        losses["classes with no objects: {}"] = int((~used).sum())
    return losses
