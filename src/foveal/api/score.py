"""`foveal.score`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note
from foveal.labels.dataset import Split
from foveal.labels.findings import announce
from foveal.labels.formats.mot_results import is_mot_results
from foveal.labels.predictions import match_predictions, read_predictions
from foveal.labels.reading import read_dataset, require_known_sizes
from foveal.labels.splitting.roles import scoring_split
from foveal.metrics.detection import Metrics, has_masks, score_detections


def score(
    predictions: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    class_agnostic: bool = False,
    format: str | None = None,
    images: str | Path | None = None,
    exif: Literal["auto", "apply", "ignore"] = "auto",
    crowds_as_objects: bool = False,
) -> dict[str, Any]:
    """Score predictions or a tracker's results. The options and the result are those of `foveal score --json`."""
    source = os.fspath(data)
    dataset = read_dataset(
        source, format=format, images=images, exif=exif, crowds_as_objects=crowds_as_objects, require_images=False
    )
    announce(dataset.findings)
    if is_mot_results(path := Path(predictions).expanduser()):
        from foveal.tracking.scoring import score_results  # SciPy takes as long to import as all the rest.

        return score_results(path, dataset, split, source, class_agnostic, crowds_as_objects)
    name, chosen = scoring_split(dataset, split, source)
    read = read_predictions(path)
    likeliest = max(dataset.splits, key=lambda other: read.likeness(dataset.splits[other]))
    if name in dataset.splits and read.likeness(dataset.splits[likeliest]) > read.likeness(chosen):
        if split is not None:
            raise InputError(f"names images of split {likeliest}, not of {name}", "Leave --split out.", read.path)
        name, chosen = likeliest, dataset.splits[likeliest]
    found = match_predictions(read, chosen, class_agnostic)
    note(f"Scoring {counted(len(chosen), 'image')} of split {name}.")
    return score_split(chosen, found, class_agnostic)


def score_split(split: Split, found: Sequence[Instances], class_agnostic: bool) -> Metrics:
    """Masks are scored where the labels and the predictions both have them."""
    masks = has_masks(found) and split.has_masks
    if masks:
        require_known_sizes([split])
        assert split.masks is not None
        if bare := int((~split.masks.present & ~split.crowd).sum()):
            note(f"Mask AP leaves out {counted(bare, 'object')} with no mask.")
    elif has_masks(found):
        note("The predicted masks are not scored, as the labels have none.")
    truth = split.labels(masks=masks)
    return score_detections(truth, found, split.class_map, split.sizes, class_agnostic=class_agnostic)
