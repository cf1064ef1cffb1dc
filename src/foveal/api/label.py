"""Labels from class names, and masks from boxes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path
from foveal.geometry import MASKS
from foveal.inference.selection import require_score
from foveal.labelling.masking.running import add_masks, require_place_for_masks
from foveal.labelling.naming.names import parse_classes
from foveal.labelling.naming.running import DESCRIPTION, label_by_name
from foveal.labelling.new_set import LabelledSet, NewSet
from foveal.labelling.photos import find_photos
from foveal.labels.findings import announce
from foveal.labels.model_labelled import is_from_names
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset
from foveal.models import sam
from foveal.models.devices import choose_device
from foveal.models.owlvit import published


def label(
    source: PathLike,
    *,
    out: PathLike,
    classes: Sequence[str] = (),
    masks: bool = False,
    score: float | None = None,
    to: str = "coco",
    device: str | None = None,
    **data_options: Unpack[DataOptions],
) -> LabelledSet:
    """Label images from the names of `classes`, or give a set's boxes `masks`. The options are `foveal label`'s."""
    require_data_options(data_options, "label")
    require_score(score)
    path, folder, chosen = as_path(source, "the source"), NewSet(as_path(out, "out"), to), choose_device(device)
    if masks:
        require_place_for_masks(to)
    if classes:
        if given := [name for name, value in data_options.items() if value not in (None, False, "auto")]:
            cause = f"--{given[0].replace('_', '-')} is for reading labels, and --classes starts from images alone"
            raise InputError(cause, "Leave one of them out.")
        phrases, photos = parse_classes(classes), find_photos(path)
        segmenter = sam.Sam(chosen) if masks else None  # A missing extra or download must show before the slow part.
        with folder.opened():
            dataset, thresholds = label_by_name(photos, phrases, score, folder, chosen)
            if segmenter is None:
                return folder.publish(dataset, [published.ORIGIN], thresholds)
            return folder.publish(add_masks(dataset, segmenter, folder), [published.ORIGIN, sam.ORIGIN], thresholds)
    if not masks or score is not None:
        remedy = "Give IMAGES --classes NAME... for boxes, or DATA --masks for the masks of a set's boxes."
        raise InputError("--score is for --classes" if masks else "label needs --classes or --masks", remedy)
    dataset = read_dataset(os.fspath(path), **data_options)
    announce(dataset.findings, data=path)
    if not any(split.lacking(MASKS) for split in dataset.splits.values()):
        raise InputError("has a mask for every object already", "Train on it as it is.", path)
    models = [sam.ORIGIN]
    if is_from_names(path):
        dataset, models = replace(dataset, description=DESCRIPTION), [published.ORIGIN, *models]
    with folder.opened():
        return folder.publish(add_masks(dataset, sam.Sam(chosen), folder), models, {})
