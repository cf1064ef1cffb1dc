"""The images that a teacher has labelled, as part of a run's training data."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from foveal.core.files import write_atomically
from foveal.labels.concatenation import concatenate
from foveal.labels.dataset import Split, pack_paths
from foveal.labels.formats import coco
from foveal.labels.reading import read_dataset
from foveal.loading.ignore_regions import regions_of, with_regions


class _Listing(msgspec.Struct):
    images: list[coco.CocoImage]


def root_of(images: str | None, spare: Sequence[str]) -> Path:
    """From where a teacher's labels name their files: the folder of `images`, or else that of a set's spare ones."""
    if images is None:
        is_one_drive = len({Path(file).anchor for file in spare}) == 1
        return Path(os.path.commonpath([Path(file).parent for file in spare]) if is_one_drive else "")
    places = (Path(images), *Path(images).parents)
    return next(place for place in places if place.is_dir() or not (glob.has_magic(str(place)) or place.is_file()))


def write_taught(labels: Split, file: Path, root: Path) -> None:
    paths = map(labels.path, range(len(labels)))
    names = ((path.relative_to(root) if path.is_relative_to(root) else path).as_posix() for path in paths)
    info = {"description": "Model-labelled by the teacher of foveal train"}
    write_atomically(file, coco.encode(labels, enumerate(names), info), durable=True)


def with_taught(train: Split, file: Path, root: Path) -> Split:
    """The training images and then the teacher's, all as stills."""
    names = {image.id: str(image.file_name) for image in msgspec.json.decode(file.read_bytes(), type=_Listing).images}
    parts = [_as_stills(train)]
    for split in read_dataset(file, format="coco", require_images=False).splits.values():
        files = pack_paths(root / names[key] for key in split.image_ids or ())
        parts.append(replace(split.with_classes(train.class_map), files=files, scores=None))
    return concatenate(parts)


def _as_stills(split: Split) -> Split:
    """A benchmark's unscored people are no objects of its split, and are kept as crowds."""
    if not any(sequence.benchmark for sequence in split.sequences):
        return split
    objects = [with_regions(split.objects(index), regions_of(split, index)) for index in range(len(split))]
    stills = Split.from_instances(split.class_map, map(split.path, range(len(split))), split.sizes, objects)
    return replace(stills, decoding=split.decoding, unlabelled=split.unlabelled)
