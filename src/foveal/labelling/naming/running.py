"""From images and class names to a set of boxes."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import torch

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few
from foveal.core.messages import counted, note, warn
from foveal.geometry.arrays import Ints, Pixels
from foveal.labelling.naming import calibration
from foveal.labelling.naming.candidates import Candidates
from foveal.labelling.new_set import NewSet
from foveal.labelling.photos import Photos
from foveal.labels.dataset import Dataset, Split
from foveal.labels.model_labelled import FROM_NAMES
from foveal.media.images import read_image
from foveal.models.owlvit.published import ORIGIN
from foveal.models.owlvit.zero_shot import ZeroShot

DESCRIPTION = f"{FROM_NAMES}, by {ORIGIN.source}."
_CONFUSED_SHARE, _FEWEST_CONFUSED = 0.25, 3
_REMEDY = "Describe it in everyday English, as NAME='what it looks like', or label some images and train on those."


def label_by_name(
    photos: Photos, phrases: dict[str, str], score: float | None, folder: NewSet, device: torch.device
) -> tuple[Dataset, dict[str, float | None]]:
    """The set, and each class's threshold: `score`, or else its own, or None where its name is not trusted."""
    names, prompts, decoding = list(phrases), [*phrases.values(), *calibration.DECOYS], photos.decoding()
    files, detector = [photos.root / name for name in photos.names], ZeroShot(prompts, device)
    note(f"Looking for {first_few(map(repr, phrases.values()))} in {counted(len(files), 'image')}, with OWL-ViT.")

    def detect(key: str, _: int, image: Pixels) -> Candidates:
        return Candidates.of(key, (image.shape[0], image.shape[1]), detector.patches(image), len(names))

    jobs = [(file, (prompts, decoding)) for file in files]
    results = folder.work_through("Labelling", Candidates, jobs, lambda at: read_image(files[at], decoding), detect)
    if not (found := list(results.values())):
        raise InputError("none of its images can be read", "Use JPEG, PNG, BMP, WebP or TIFF files.", photos.root)

    peaks, chance = calibration.peaks(found, len(names)), calibration.chance_peak(found)
    thresholds = calibration.thresholds_for(peaks, chance) if score is None else np.full(len(names), float(score))
    labels = [calibration.as_labels(objects, thresholds) for objects in calibration.reranked(found, peaks)]
    counts = calibration.shared_boxes(labels, len(names))
    for index in np.flatnonzero(counts.diagonal() == 0).tolist():
        needed = f"more than {chance:.2f}, which things that are not there reach" if score is None else f"{score:g}"
        evidence = f"its best boxes score about {peaks[index]:.2f}, and would need {needed}"
        warn(f"{names[index]!r} found nothing that can be trusted, and is left out: {evidence}. {_REMEDY}")
    if not counts.any():
        remedy = "Try other words, or take the boxes as they are with --score X, which needs no second pass."
        raise InputError("no name found anything that can be trusted, so no labels were written", remedy, photos.root)
    _warn_of_confusion(names, counts)

    sizes = [image.size for image in found]
    split = Split.from_instances(ClassMap.numbered(names), [files[at] for at in results], sizes, labels)
    # A class with no objects would say that the images show none.
    kept = np.flatnonzero(counts.diagonal()).tolist()
    split = split.with_classes(ClassMap(tuple(names[at] for at in kept), tuple(at + 1 for at in kept)))
    splits = {"all": replace(split, decoding=decoding)}
    dataset = Dataset("predictions", split.class_map, splits, description=DESCRIPTION)
    return dataset, {name: own if own < np.inf else None for name, own in zip(names, thresholds.tolist(), strict=True)}


def _warn_of_confusion(names: list[str], counts: Ints) -> None:
    """`counts` are those of `shared_boxes`. A pair is named once, from the side of its rarer class."""
    for one, other in permutations(range(len(names)), 2):
        shared, total = int(counts[one, other]), int(counts[one, one])
        if (total, one) < (counts[other, other], other) and shared >= max(_FEWEST_CONFUSED, _CONFUSED_SHARE * total):
            warn(
                f"{shared:,} of the {total:,} boxes of {names[one]!r} are labelled {names[other]!r} too: "
                "the detector does not tell the two apart. Correct them, or label both under one name."
            )
