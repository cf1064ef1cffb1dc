"""The images that a teacher has labelled, as part of a run's training data."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from foveal.core.instances import Instances
from foveal.core.messages import counted, note
from foveal.geometry import Geometry
from foveal.labels.dataset import Split
from foveal.labels.intake.pairing import ExifRule
from foveal.labels.reading import read_dataset
from foveal.loading.ignore_regions import regions_of, with_regions


def root_of(images: str) -> Path:
    """The folder, or the one in which a glob begins. The teacher's labels name their files from there."""
    source = Path(images)
    places = (source, *source.parents)
    return next(place for place in places if place.is_dir() or not (glob.has_magic(str(place)) or place.is_file()))


def with_taught(train: Split, labels: Path, images: str) -> Split:
    """The training images and then the teacher's, all as stills."""
    exif: ExifRule = "apply" if train.decoding.apply_exif else "ignore"
    dataset = read_dataset(labels, format="coco", images=root_of(images), exif=exif, require_images=False)
    parts = [train, *(split.with_classes(train.class_map) for split in dataset.splits.values())]
    geometries = [geometry for part in parts for geometry in part.geometries]
    joined = Split.from_instances(
        train.class_map,
        [part.path(index) for part in parts for index in range(len(part))],
        np.concatenate([part.sizes for part in parts]),
        list(chain.from_iterable(_stills(part, geometries) for part in parts)),
    )
    note(f"The teacher's labels add {counted(len(joined) - len(train), 'model-labelled image')} to train on.")
    return replace(joined, decoding=train.decoding)


def _stills(split: Split, geometries: Sequence[Geometry]) -> Iterator[Instances]:
    for index in range(len(split)):
        objects = split.objects(index, geometries)
        shapes = {geometry.field: objects.column(geometry) for geometry in geometries}
        yield with_regions(objects.replace(scores=None, track_ids=None, **shapes), regions_of(split, index))
