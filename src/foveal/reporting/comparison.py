"""Scores several models on the same images, none of which any of them was trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foveal.core.errors import InputError
from foveal.core.messages import counted, note, warn
from foveal.geometry.arrays import Ints
from foveal.inference.evaluation import found_in_split
from foveal.inference.model import Model
from foveal.labels.dataset import Split
from foveal.labels.splitting.file_names import names_of
from foveal.labels.splitting.grouping import find_clips, find_copies, first_identical
from foveal.labels.splitting.roles import IMAGES
from foveal.labels.splitting.similarity import Thumbnails, identical_files
from foveal.metrics.comparison import CONFIDENCE, FEWEST_GROUPS, compare_ap, effective_count
from foveal.metrics.matching import match
from foveal.reporting.provenance import training_images

_BLOCKS = 8


def compare_models(
    models: Sequence[tuple[str, Model]], split: Split, source: str, moved: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns what `foveal compare --json` prints. `moved` is as in `training_images`."""
    seen, is_sure, fingerprint = np.zeros(len(split), bool), [], split.fingerprint()
    for name, model in models:
        files, is_all = training_images(Path(name).expanduser(), moved)
        validated = model.card.validated_on
        if copies := _copies_among(split, files):
            seen[copies] = True
            warn(f"{name} was trained on {len(copies):,} of the {counted(len(split), 'image')}. All leave those out.")
        elif validated and validated.get(IMAGES) != fingerprint[IMAGES]:
            note(f"{name} was validated on other images than these.")
        is_sure.append(is_all or validated == fingerprint)
        if not is_sure[-1]:
            cause = "it is not a run, or its data has moved or changed"
            warn(f"{name} may have been trained on these images, which would flatter it. Foveal cannot tell: {cause}.")
    unseen = split.take(np.flatnonzero(~seen))
    if unseen.crowd.all():
        cause = f"has no labelled image {'that no run was trained on' if seen.any() else 'to score'}"
        raise InputError(cause, "Name other images with --data or --split.", source)
    groups = independent_groups(unseen)
    note(f"Scoring {counted(len(models), 'model')} on {counted(len(unseen), 'image')} of {source}.")
    geometries = [own for own in unseen.geometries if all(own in m.card.architecture.geometries for _, m in models)]
    truth, matchings = unseen.labels(geometries), []
    for _, model in models:
        each_image = found_in_split(model, unseen.with_white_level_of(model.card.decoding), source)
        found = [objects.replace(embeddings=None) for objects in each_image]
        matchings.append([match(truth, found, geometry, unseen.sizes) for geometry in geometries])
    runs: list[dict[str, Any]] = [
        {"run": name, "held_out": sure} for (name, _), sure in zip(models, is_sure, strict=True)
    ]
    for place, geometry in enumerate(geometries):
        for run, scores in zip(
            runs, compare_ap([own[place] for own in matchings], split.class_map, groups), strict=True
        ):
            run[geometry.metric_key] = scores
    counts = {"images": len(unseen), "left_out": int(seen.sum()), "groups": int(groups.max()) + 1}
    return {"data": source, **counts, "confidence": CONFIDENCE, "runs": runs}


def independent_groups(split: Split) -> Ints:
    """(I,) numbers from 0, which the frames of a clip share, and the copies of a photo."""
    names, groups = names_of(split), np.full(len(split), -1)
    thumbnails = Thumbnails(split.files.tolist(), split.decoding)
    clips = [clip.images for clip in find_clips(split, names, thumbnails)]
    photos = np.setdiff1d(np.arange(len(split)), [image for clip in clips for image in clip])
    copies, unnamed = find_copies(split, names, photos, first_identical(split), thumbnails)
    clips += [clip.images for clip in unnamed]
    if clips and effective_count(np.array([len(images) for images in (*clips, *copies)])) < FEWEST_GROUPS:
        warn(
            f"Most images are frames of only {counted(len(clips), 'clip')}, so stretches of them are resampled. "
            "The intervals hold for these scenes, and are too narrow for others."
        )
        clips = [part for clip in clips for part in np.array_split(clip, -(-_BLOCKS * len(clip) // len(split)))]
    for number, images in enumerate(filter(len, (*clips, *copies))):
        groups[images] = number
    return groups


def _copies_among(split: Split, files: Sequence[bytes]) -> list[int]:
    """The split's images that have the same bytes as one of those files."""
    groups = identical_files([*split.files.tolist(), *files])
    return [image for group in groups if max(group) >= len(split) for image in group if image < len(split)]
