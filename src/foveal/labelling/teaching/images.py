"""Which unlabelled images a teacher may label: none that the labelled data has, or that shows what it is scored on."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, warn
from foveal.labelling.photos import find_photos
from foveal.labels.dataset import Split
from foveal.labels.splitting.file_names import names_of
from foveal.labels.splitting.grouping import find_clips
from foveal.labels.splitting.similarity import Thumbnails, identical_files
from foveal.media.images import read_header
from foveal.training.data import TrainingData


def named_images(source: Path, data: TrainingData) -> list[Path]:
    """The usable ones of `--unlabelled`, which must have some."""
    photos = find_photos(source)
    usable, fault = usable_images([photos.root / name for name in photos.names], data)
    if usable:
        return usable
    if fault:
        cause = f"none of its unlabelled images can be read: {fault}"
        raise InputError(cause, "Use JPEG, PNG, BMP, WebP or TIFF files.", source)
    cause = "holds only images that the labelled data has too, or that lie among its validation frames"
    raise InputError(cause, "Name others with --unlabelled.", source)


def usable_images(files: Sequence[Path], data: TrainingData) -> tuple[list[Path], str | None]:
    """With what is wrong with the first that cannot be read. Look-alikes are found later, once they are decoded."""
    groups = identical_files([*files, *data.labelled_files])
    copies = {index for group in groups if max(group) >= len(files) for index in group if index < len(files)}
    if copies:
        note(f"Left out {counted(len(copies), 'unlabelled image')} that the labelled data has too.")
    faults = {file: _fault(file) for index, file in enumerate(files) if index not in copies}
    if unreadable := [f"{file.name} {fault}" for file, fault in faults.items() if fault]:
        warn(f"Left out {counted(len(unreadable), 'unlabelled image')} that cannot be read: {unreadable[0]}.")
    readable = [file for file, fault in faults.items() if not fault]
    if frames := _among_held_out_frames(readable, data):
        note(f"Left out {counted(len(frames), 'unlabelled frame')} from the part of a clip that is held out.")
    return [file for index, file in enumerate(readable) if index not in frames], next(iter(unreadable), None)


def _fault(file: Path) -> str | None:
    if str(file).encode(errors="replace").decode() != str(file):
        return "has a name that is not valid Unicode"
    try:
        read_header(file)
    except InputError as error:
        return error.cause
    return None


def _among_held_out_frames(files: Sequence[Path], data: TrainingData) -> set[int]:
    """The frames of a labelled clip whose nearest labelled frame is not for training."""
    folders = {os.fsencode(file.parent) for file in files}
    beside = [file for file in dict.fromkeys(data.labelled_files) if os.path.dirname(file) in folders]  # noqa: PTH120
    held_out = set(data.held_out_files)
    if held_out.isdisjoint(beside):
        return set()
    paths = [*files, *(Path(os.fsdecode(file)) for file in beside)]
    stills = Split.from_instances(data.train.class_map, paths, [(0, 0)] * len(paths), [Instances.empty()] * len(paths))
    is_held_out, frames = np.array([False] * len(files) + [file in held_out for file in beside]), set()
    for clip in find_clips(stills, names_of(stills), Thumbnails(paths, data.train.decoding)):
        if (is_known := clip.images >= len(files)).any():
            nearness = np.interp(clip.numbers, clip.numbers[is_known], is_held_out[clip.images[is_known]])
            frames |= set(clip.images[~is_known & (nearness >= 0.5)].tolist())
    return frames
