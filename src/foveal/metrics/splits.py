"""Scores predictions against the labels of a split."""

from collections.abc import Sequence
from pathlib import Path

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note
from foveal.core.thresholds import Thresholds
from foveal.labels.dataset import Dataset, Split
from foveal.labels.predictions import match_predictions, read_predictions
from foveal.labels.reading import require_known_sizes
from foveal.labels.splitting.roles import scoring_split
from foveal.metrics.detection import Metrics, geometries_in, score_detections
from foveal.metrics.thresholds import best_common


def score_predictions(path: Path, dataset: Dataset, split: str | None, source: str, class_agnostic: bool) -> Metrics:
    """A file of predictions, against the split named or else the one whose images it names."""
    name, chosen = scoring_split(dataset, split, source)
    read = read_predictions(path)
    likeliest = max(dataset.splits, key=lambda other: read.likeness(dataset.splits[other]))
    if name in dataset.splits and read.likeness(dataset.splits[likeliest]) > read.likeness(chosen):
        if split is not None:
            raise InputError(f"names images of split {likeliest}, not of {name}", "Leave --split out.", read.path)
        name, chosen = likeliest, dataset.splits[likeliest]
    found = match_predictions(read, chosen, class_agnostic)
    if not class_agnostic:
        found = [objects[chosen.scorable(index, objects)] for index, objects in enumerate(found)]
    note(f"Scoring {counted(len(chosen), 'image')} of split {name}.")
    return score_split(chosen, found, class_agnostic)


def score_split(
    split: Split, found: Sequence[Instances], class_agnostic: bool, card: ModelCard | None = None
) -> Metrics:
    """Each geometry is scored where the labels and the predictions both have it.

    The operating point is at the thresholds of the model's `card` or, if there is no model, at the best common one.
    """
    predicted = geometries_in(found)
    for geometry in predicted[1:]:
        if geometry not in split.geometries:
            note(f"The predicted {geometry.plural} are not scored, as the labels have none.")
            continue
        require_known_sizes([split])
        if bare := split.lacking(geometry):
            note(f"{geometry.noun.capitalize()} AP leaves out {counted(bare, 'object')} with no {geometry.noun}.")
    truth = split.labels([geometry for geometry in predicted if geometry in split.geometries])
    choose = best_common if card is None else lambda _: thresholds_for(card, split, class_agnostic)
    return score_detections(
        truth, found, split.class_map, split.sizes, class_agnostic=class_agnostic, thresholds=choose
    )


def thresholds_for(card: ModelCard, split: Split, class_agnostic: bool) -> Thresholds:
    """A model's, by the split's class indices."""
    return Thresholds(card.threshold) if class_agnostic else card.thresholds.reindexed(card.classes, split.class_map)
