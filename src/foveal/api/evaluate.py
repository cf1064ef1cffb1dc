"""`foveal.evaluate`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from foveal.api.score import score_split
from foveal.core.card import ModelCard
from foveal.core.errors import InputError, first_few
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of
from foveal.geometry.arrays import Ints
from foveal.inference.exports.runner import Exported
from foveal.inference.limits import object_counts, scoring_limit
from foveal.inference.model import Model, load
from foveal.inference.runner import SCORING_THRESHOLD
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import announce
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import (
    IMAGES,
    report_class_mismatch,
    scoring_split,
    train_and_val,
    training_split,
    warn_if_crowded,
)
from foveal.reporting.data import Predicted, ReportData
from foveal.reporting.page import require_room_for_report, write_report
from foveal.tracking.choice import Trained, maker_for
from foveal.tracking.scoring import score_tracking
from foveal.tracking.trials import apart_for_tracking
from foveal.tracking.truth import has_tracks, with_class_named


def evaluate(
    model: str | os.PathLike[str] | Model,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    class_agnostic: bool = False,
    report: str | os.PathLike[str] | None = None,
    tracker: str | os.PathLike[str] = "auto",
    tile: int | None = None,
    device: str | None = None,
    format: str | None = None,
    images: str | Path | None = None,
    exif: Literal["auto", "apply", "ignore"] = "auto",
    crowds_as_objects: bool = False,
) -> dict[str, Any]:
    """Score a model on labelled data. The options and the result are those of `foveal eval --json`."""
    source, page = os.fspath(data), None if report is None else Path(report).expanduser()
    if page is not None:
        require_room_for_report(page)
    loaded = load(model, device=device, tile=tile)
    reading: dict[str, Any] = {"format": format, "images": images, "exif": exif, "crowds_as_objects": crowds_as_objects}
    dataset = read_dataset(source, **reading)
    announce(dataset.findings)
    card = loaded.card
    name, chosen = scoring_split(dataset, split, source, val=card.validated_on)
    if split is None:
        name, chosen = _unseen_part(dataset, name, card)
    chosen = chosen.with_white_level_of(card.decoding)
    chosen = chosen if class_agnostic else with_class_named(chosen, card.classes.names)
    each_image = found_in_split(loaded, chosen, source, class_agnostic)
    warn_if_crowded(chosen, loaded.max_objects, tile=loaded.tile)
    note(f"Scoring {counted(len(chosen), 'image')} of split {name}.")
    follows = maker_for(tracker, Trained.of(loaded, device), device) if has_tracks(chosen) else None
    found, tracked = [], []
    for plain, for_tracker in map(apart_for_tracking, each_image):
        found.append(plain)
        tracked += [for_tracker] if follows else []
    metrics = score_split(chosen, found, class_agnostic)
    if (most := loaded.max_objects) and object_counts(chosen, loaded.tile, most).max() > most:
        metrics["limit_reached"] = True
    if follows is not None:
        metrics |= score_tracking(chosen, tracked, partial(follows, card.threshold), class_agnostic, crowds_as_objects)
    if page is not None:
        subject = ReportData(
            model=card.architecture.name if isinstance(model, Model) else os.fspath(model),
            data=source,
            data_options=reading,
            card=msgspec.structs.replace(card, tile=loaded.tile),
            is_export=isinstance(loaded._predictor, Exported),
            metrics=metrics,
            settings={"Split": name, "Its own threshold": card.threshold}
            | ({"Classes": "all taken as one"} if class_agnostic else {}),
            predicted=Predicted(chosen, found, class_agnostic),
            splits={name: chosen},
            findings=dataset.findings,
        )
        write_report(page, subject)
        note(f"The report is {page}.")
    return metrics


def found_in_split(model: Model, split: Split, source: str, class_agnostic: bool = False) -> Iterator[Instances]:
    """Each image's objects, as they are scored: down to the least score, and with the split's class indices."""
    card = model.card
    indices = np.zeros(len(card.classes), np.int64) if class_agnostic else _class_indices(card, split, source)
    pixels = map(split.image, progress_of(range(len(split)), "Predicting"))
    return (
        objects.replace(classes=indices[objects.classes])[indices[objects.classes] >= 0]
        for objects in model._found(pixels, SCORING_THRESHOLD, scoring_limit(split, model.tile))
    )


def _class_indices(card: ModelCard, split: Split, source: str) -> Ints:
    """The split's index of each of the model's classes, or -1."""
    report_class_mismatch(card.classes, split, source, "their objects count as missed")
    indices = card.classes.indices_in(split.class_map)
    if extra := [name for name, index in zip(card.classes.names, indices, strict=True) if index < 0]:
        note(f"The data lacks {len(extra)} of the model's classes ({first_few(extra)}), which are not scored.")
    return indices


def _unseen_part(dataset: Dataset, name: str, card: ModelCard) -> tuple[str, Split]:
    """The split of that name, unless the model was trained on it: then the images that its training held out."""
    split, validated = dataset.splits[name], card.validated_on.get(IMAGES)
    if name != training_split(dataset)[0] or split.fingerprint()[IMAGES] == validated:
        return name, split
    with suppress(InputError):
        if (
            validated
            and (held_out := train_and_val(dataset, val=card.validated_on)[1]).fingerprint()[IMAGES] == validated
        ):
            return "val (held out in training)", held_out
    note(
        "This set has no split to spare, so all of it is scored. Images that the model was trained on will flatter it."
    )
    return name, split
