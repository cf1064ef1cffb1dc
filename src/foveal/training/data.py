"""The images that a run trains and is validated on."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.core.card import BOXES_ONLY
from foveal.core.errors import InputError
from foveal.core.messages import counted, note, quietly, warn
from foveal.core.tiles import require_tile
from foveal.engine.folder import RunFolder
from foveal.geometry.arrays import Bools
from foveal.labels.checks.shared_clips import check_frame_numbers
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding, announce
from foveal.labels.reading import read_dataset
from foveal.labels.sets import read_sets
from foveal.labels.splitting.roles import (
    report_class_mismatch,
    report_point_mismatch,
    scoring_split,
    train_and_val,
    training_split,
)
from foveal.loading.tiles import Tiles, cut_into_tiles
from foveal.training.options import NONE, Request
from foveal.training.taught import root_of, with_taught


class TrainingData(NamedTuple):
    train: Split
    """In a run with tiles, these are they."""
    val: Split | None
    findings: Sequence[Finding]
    """What reading the labels found."""
    labelled_files: Sequence[bytes] = ()
    """The images of every split that was read, whether the run uses it or not, and those withheld from training."""
    held_out: Sequence[str] = ()
    spare_images: Sequence[str] = ()
    """Both are a `Dataset`'s."""
    taught: int = 0
    """How many of the training images, the last ones, a teacher has labelled."""

    @property
    def images(self) -> Split:
        """The training images, not cut into tiles."""
        return self.train.source if isinstance(self.train, Tiles) else self.train

    @property
    def is_taught(self) -> Bools:
        """For each image or tile of `train`."""
        images = self.train.images if isinstance(self.train, Tiles) else np.arange(len(self.train))
        return images >= len(self.images) - self.taught

    @property
    def held_out_files(self) -> list[bytes]:
        return sorted(set(self.labelled_files) - set(self.train.files.tolist()))

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | ({} if self.val is None else {"val": self.val})

    @property
    def sources(self) -> dict[str, Split]:
        """The sets that a stage may draw from, by name."""
        return {"train": self.train}

    def without_images(self) -> Split | None:
        """The first split, if any, that lacks most of its own."""
        return next((split for split in self.splits.values() if not _has_images(split)), None)

    def in_tiles(self, tile: int | None) -> "TrainingData":
        return self._replace(train=_in_tiles(self.train, tile)) if tile else self

    def with_taught(self, run: RunFolder, request: Request) -> "TrainingData":
        """With the images that the run's teacher has labelled, if it has any."""
        if not run.taught_labels.exists():
            return self
        train = with_taught(self.images, run.taught_labels, root_of(request.unlabelled, self.spare_images))
        taught = len(train) - len(self.images)
        note(f"The teacher's labels add {counted(taught, 'model-labelled image')} to train on.")
        return self._replace(train=train, taught=taught).in_tiles(request.tile)

    def keeping_tiles_in(self, folder: Path) -> "TrainingData":
        return self._replace(train=replace(self.train, store=folder)) if isinstance(self.train, Tiles) else self

    def fingerprint(self) -> dict[str, dict[str, str]]:
        return {name: split.fingerprint() for name, split in self.splits.items()}


def read_training_data(
    request: Request, run: RunFolder | None = None, legacy_shapes: bool = False, /, **known: Mapping[str, str]
) -> TrainingData:
    """With the images that a teacher has labelled in the `run`. `known` is as in `train_and_val`."""
    assert request.data is not None
    require_tile(request.tile or 0)
    if request.tile and (request.task == "track" or request.model == BOXES_ONLY):
        remedy = "Train a detector with --tile alone: `foveal track` follows its objects with ByteTrack or motip-boxes."
        raise InputError("a tracker cannot be trained on tiles", remedy)
    read_set = partial(
        _read, request=request, format=request.format, images=request.images, legacy_shapes=legacy_shapes
    )
    dataset = read_sets(request.data, read_set, holds_out=request.val is None, **known)
    announce(dataset.findings)
    name, train = training_split(dataset)
    val, findings = None, list(dataset.findings)
    origin = f" (with a part held out of {counted(len(dataset.held_out), 'set')})" if dataset.held_out else ""
    read = [dataset]
    if request.val is None:
        whole = len(train)
        train, val = train_and_val(dataset, **known)
        if len(train) < whole:
            gap = whole - len(train) - len(val)
            unused = f"; {gap:,} more, too like them, are in neither part" if gap else ""
            origin = f" (held out of {name!r}{unused})"
    elif request.val != NONE:
        other = _read(request.val, request, None, None, legacy_shapes)
        announce(other.findings)
        val = scoring_split(other, None, request.val)[1]
        findings += other.findings
        read.append(replace(other, withheld_images=(*other.withheld_images, *other.spare_images)))
        report_class_mismatch(train.class_map, val, request.val, "their objects are left out")
        report_point_mismatch(train.class_map.skeleton, val, request.val, "they are left out")
        val = val.with_classes(train.class_map).with_white_level_of(train.decoding)
        if shared := len(set(val.files.tolist()) & set(train.files.tolist())):
            warn(
                f"{counted(shared, 'validation image')} are training images too, so the scores will flatter the model."
            )
    if val is not None and not origin:
        announce(shared_clips := list(check_frame_numbers(train, val, "val")))
        findings += shared_clips
    for role, split in (("training", train), ("validation", val)):
        if split is not None and split.crowd.all():
            remedy = "Label some" + (", or pass --val none." if split is val else ".")
            raise InputError(f"its {role} images have no objects", remedy, request.source)
    validation = f"{counted(len(val), 'image')} to validate on{origin}" if val else "no validation"
    note(
        f"Data: {dataset.format}, {counted(len(train.class_map), 'class', 'classes')}; "
        f"{counted(len(train), 'image')} with {counted(len(train.boxes), 'object')} to train on, {validation}."
    )
    files = [file for own in read for split in own.splits.values() for file in split.files.tolist()]
    files += (os.fsencode(file) for own in read for file in own.withheld_images)
    data = TrainingData(train, val, findings, files, dataset.held_out, dataset.spare_images)
    return data.with_taught(run, request) if run and run.taught_labels.exists() else data.in_tiles(request.tile)


def read_recorded_data(request: Request, run: RunFolder | None, recorded: dict[str, dict[str, str]]) -> TrainingData:
    """A run's data, given its fingerprint. Foveal 0.1's runs have rotated boxes as polygons, and no keypoints."""
    data = read_training_data(request, run, **recorded)
    if recorded and data.fingerprint() != recorded:
        with quietly(), suppress(InputError):
            if (earlier := read_training_data(request, run, True, **recorded)).fingerprint() == recorded:
                return earlier
    return data


def _in_tiles(split: Split, tile: int) -> Tiles:
    tiles = cut_into_tiles(split, tile)
    if split.sizes.max() <= tile:
        note(f"No training image is larger than a tile of {tile} px, so none is cut.")
        return tiles
    cut = ~tiles.is_whole
    empty = int((cut & (np.diff(tiles.offsets) == 0)).sum())
    note(
        f"Tiles: an epoch is {counted(int(cut.sum()), 'tile')} of {tile} px ({empty:,} with no objects) "
        f"and {counted(len(split), 'whole view')}."
    )
    return tiles


def _read(source: str, request: Request, format: str | None, images: str | None, legacy_shapes: bool) -> Dataset:
    exif, crowds = request.exif or "auto", bool(request.crowds_as_objects)
    read = partial(
        read_dataset,
        source,
        format=format,
        images=images,
        exif=exif,
        crowds_as_objects=crowds,
        legacy_shapes=legacy_shapes,
    )
    # A tracker can learn from labels that have no frames.
    if request.model == BOXES_ONLY or (request.task == "track" and not (images or request.backbone)):
        dataset = read(require_images=False)
        if request.model == BOXES_ONLY or not _has_images(training_split(dataset)[1]):
            findings = tuple(finding for finding in dataset.findings if finding.code != Code.IMAGE_MISSING.slug)
            return replace(dataset, findings=findings)
    return read()


def _has_images(split: Split) -> bool:
    """Whether most of a sample are there."""
    sample = range(0, len(split), max(1, len(split) // 50))
    return 2 * sum(split.path(index).exists() for index in sample) >= len(sample)
