"""The labels that a teacher gives: objects where it is sure, and ignore regions where it is not."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Pixels, Size
from foveal.geometry.boxes import box_ious
from foveal.inference.model import Model
from foveal.labelling.sheets import drawn_small, spread, write_sheet
from foveal.labels.checks.duplicates import near_copies_among
from foveal.labels.dataset import Split
from foveal.labels.splitting.similarity import Thumbnails, thumbnail
from foveal.loading.ignore_regions import with_regions
from foveal.media.images import read_image
from foveal.training.data import TrainingData

_DOUBTFUL = 0.5
"""From this share of its class's threshold, a detection is neither an object nor background."""
_SAME_OBJECT_IOU = 0.5
_SHEET_IMAGES, _SHEET_COLUMNS = 20, 5


def label_images(teacher: Model, files: Sequence[Path], data: TrainingData, deadline: float) -> tuple[Split, int]:
    """Of the files that it reaches by that monotonic time, those with an object that look like no held-out image.

    Also returns how many had no object.
    """
    decoding, thresholds, held_out = teacher.card.decoding, teacher.card.thresholds, data.held_out_files
    known = Thumbnails(held_out, decoding)[np.arange(len(held_out))]
    thumbnails: list[Pixels] = []

    def images() -> Iterator[tuple[tuple[Path, Size], Pixels]]:
        for file in progress_of(files, "Labelling", log=True):
            if thumbnails and time.monotonic() > deadline:
                return
            try:
                image = read_image(file, decoding)
            except InputError as error:
                warn(f"Skipped {file}: {error.cause}.")
                continue
            thumbnails.append(thumbnail(image))
            yield (file, (image.shape[0], image.shape[1])), image

    doubtful = Thresholds(_DOUBTFUL * thresholds.common, tuple(_DOUBTFUL * own for own in thresholds.by_class))
    found = [(*tag, as_labels(objects, thresholds)) for tag, objects in teacher.detect(images(), doubtful)]
    alike = dict(near_copies_among(np.array(thumbnails), known)) if held_out and found else {}
    # An image in which nothing was found is not known to be empty.
    kept = [entry for index, entry in enumerate(found) if index not in alike and not entry[2].is_crowd.all()]
    empty = len(found) - len(alike) - len(kept)
    note(
        f"The teacher labelled {len(found):,} of {counted(len(files), 'image')}. Left out of those: {len(alike):,} "
        f"for looking like a validation or test image, and {empty:,} with no object."
    )
    paths, sizes, labels = zip(*kept, strict=True) if kept else ((), (), ())
    return replace(Split.from_instances(teacher.card.classes, paths, sizes, labels), decoding=decoding), empty


def as_labels(found: Instances, thresholds: Thresholds) -> Instances:
    """The detections that reach their thresholds, and an ignore region for each other one that is no duplicate."""
    is_sure = thresholds.reached_by(found)
    sure, doubtful = found[is_sure].replace(embeddings=None, crowd=np.zeros(is_sure.sum(), bool)), found.boxes[~is_sure]
    return with_regions(sure, doubtful[(box_ious(doubtful, sure.boxes) < _SAME_OBJECT_IOU).all(axis=1)])


def draw_labels(labels: Split, sheet: Path) -> None:
    shown = spread(len(labels), _SHEET_IMAGES).tolist()
    write_sheet(sheet, [drawn_small(labels.image(index), labels.objects(index)) for index in shown], _SHEET_COLUMNS)
