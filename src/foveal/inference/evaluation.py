"""A model's detections in a labelled split, ready to be scored, and how many are kept of each image."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from foveal.core.card import ModelCard
from foveal.core.errors import InputError, first_few
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.core.thresholds import Thresholds
from foveal.core.tiles import TileGrid
from foveal.geometry import BOXES
from foveal.geometry.arrays import Ints
from foveal.geometry.keypoints import renamed_points
from foveal.inference.model import Model
from foveal.inference.runner import SCORING_THRESHOLD, USUAL_LIMIT
from foveal.labels.dataset import Dataset, Split
from foveal.labels.splitting.roles import (
    IMAGES,
    report_class_mismatch,
    report_point_mismatch,
    scoring_split,
    train_and_val,
    training_split,
)
from foveal.loading.tiles import Tiles
from foveal.metrics.matching import COCO_DETECTIONS, max_detections


def split_to_score(dataset: Dataset, name: str | None, source: str, card: ModelCard) -> tuple[str, Split]:
    """The split named, or else the one most fit to score this model on, with its images decoded as the model's were."""
    taken, split = scoring_split(dataset, name, source, val=card.validated_on)
    if name is None:
        taken, split = _unseen_part(dataset, taken, card)
    return taken, split.with_white_level_of(card.decoding)


def found_in_split(model: Model, split: Split, source: str, class_agnostic: bool = False) -> Iterator[Instances]:
    """Each image's objects, as they are scored: down to the least score, and with the split's class indices."""
    card = model.card
    indices = np.zeros(len(card.classes), np.int64) if class_agnostic else _class_indices(card, split, source)
    if card.architecture.keypoints:
        report_point_mismatch(card.classes.skeleton, split, source, "they count as misplaced")
    images = ((index, split.image(index)) for index in progress_of(range(len(split)), "Predicting"))
    found = (
        _with_points_of(split, objects).replace(classes=indices[objects.classes])[indices[objects.classes] >= 0]
        for _, objects in model.detect(images, Thresholds(SCORING_THRESHOLD), scoring_limit(split, model.tile))
    )
    return found if class_agnostic else (own[split.scorable(index, own)] for index, own in enumerate(found))


def _with_points_of(split: Split, objects: Instances) -> Instances:
    """With their keypoints in the columns that the split's labels use, and with none if those are all other points."""
    classes, wanted = objects.class_map, split.class_map.skeleton
    if objects.keypoints is None or not (classes and classes.skeleton and wanted):
        return objects
    is_related = max(wanted.counterparts_in(classes.skeleton)) >= 0
    keypoints = renamed_points(objects.keypoints, classes.skeleton, wanted) if is_related else None
    return objects.replace(keypoints=keypoints, class_map=replace(classes, skeleton=wanted))


def _class_indices(card: ModelCard, split: Split, source: str) -> Ints:
    """The split's index of each of the model's classes, or -1."""
    report_class_mismatch(card.classes, split, source, "their objects count as missed")
    indices = card.classes.indices_in(split.class_map)
    if extra := [name for name, index in zip(card.classes.names, indices, strict=True) if index < 0]:
        note(f"The data lacks {len(extra)} of the model's classes ({first_few(extra)}), which are not scored.")
    return indices


def _unseen_part(dataset: Dataset, name: str, card: ModelCard) -> tuple[str, Split]:
    """The split of that name, unless the model was trained on it: then the images that its training held out."""
    split, validated = dataset.splits[name], card.validated_on.get(IMAGES)
    if name != training_split(dataset)[0] or split.fingerprint()[IMAGES] == validated:
        return name, split
    if validated:
        with suppress(InputError):
            held_out = train_and_val(dataset, val=card.validated_on)[1]
            if held_out.fingerprint()[IMAGES] in card.validated_on.values():
                return "val (held out in training)", held_out
    note(
        "This set has no split to spare, so all of it is scored. Images that the model was trained on will flatter it."
    )
    return name, split


def scoring_limit(split: Split, tile: int | None) -> int:
    """For each image or tile: 300, unless the labels are denser than COCO's."""
    return USUAL_LIMIT // COCO_DETECTIONS * max_detections(object_counts(split, tile, COCO_DETECTIONS).tolist())


def object_counts(split: Split, tile: int | None, few: int) -> Ints:
    """(I,) the objects in each image or, where they are more than `few`, in its fullest tile."""
    counts = np.bincount(split.owners[~split.crowd], minlength=1)
    if tile:
        for index in np.flatnonzero(counts > few).tolist():
            height, width = split.sizes[index].tolist()
            boxes = split.objects(index, [BOXES]).without_crowds().boxes
            counts[index] = TileGrid(height, width, tile).fullest(boxes)[1]
    return counts


def warn_if_crowded(split: Split, max_objects: int | None, tile: int | None = None) -> None:
    """Say if images hold more objects than a model can report. With a `tile`, its limit is for each tile."""
    if max_objects is None:
        return
    counts = object_counts(split, tile, max_objects)
    if over := int((counts > max_objects).sum()):
        fullest = f"{split.path(int(counts.argmax())).name} has {counts.max():,}"
        most = f"{max_objects} objects{' in a tile' if tile or isinstance(split, Tiles) else ''}"
        views = counted(over, "tile" if isinstance(split, Tiles) else "image")
        warn(f"The model reports at most {most}, too few for {views} ({fullest}).")
