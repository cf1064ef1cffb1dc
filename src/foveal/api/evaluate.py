import os
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import msgspec

from foveal.core.files import PathLike
from foveal.core.messages import counted, note
from foveal.core.sources import Sources, name_of_sets, paths_of
from foveal.inference.evaluation import found_in_split, object_counts, split_to_score, warn_if_crowded
from foveal.inference.exports.runner import Exported
from foveal.inference.model import Model, load
from foveal.labels.findings import announce
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset
from foveal.labels.sets import read_sets
from foveal.labels.splitting.roles import with_class_named
from foveal.metrics.splits import score_split, thresholds_for
from foveal.reporting.data import Predicted, ReportData
from foveal.reporting.page import require_room_for_report, write_report
from foveal.tracking.choice import Trained, maker_for
from foveal.tracking.scoring import score_tracking
from foveal.tracking.truth import apart_for_tracking, has_tracks


def evaluate(
    model: PathLike | Model,
    data: Sources,
    *,
    split: str | None = None,
    class_agnostic: bool = False,
    report: PathLike | None = None,
    tracker: PathLike = "auto",
    tile: int | None = None,
    device: str | None = None,
    **data_options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Score a model on labelled data. The options and the result are those of `foveal eval --json`."""
    require_data_options(data_options, "evaluate")
    source, page = name_of_sets(data), None if report is None else Path(report).expanduser()
    if page is not None:
        require_room_for_report(page)
    loaded = load(model, device=device, tile=tile)
    card = loaded.card
    dataset = read_sets(data, partial(read_dataset, **data_options), holds_out=True, val=card.validated_on)
    announce(dataset.findings)
    name, chosen = split_to_score(dataset, split, source, card)
    chosen = chosen if class_agnostic else with_class_named(chosen, card.classes.names)
    each_image = found_in_split(loaded, chosen, source, class_agnostic)
    warn_if_crowded(chosen, loaded.max_objects, tile=loaded.tile)
    note(f"Scoring {counted(len(chosen), 'image')} of split {name}.")
    new_tracker = maker_for(tracker, Trained.of(loaded, device), device) if has_tracks(chosen) else None
    found, tracked = [], []
    for plain, for_tracker in map(apart_for_tracking, each_image):
        found.append(plain)
        tracked += [for_tracker] if new_tracker else []
    metrics = score_split(chosen, found, class_agnostic, card)
    if (most := loaded.max_objects) and object_counts(chosen, loaded.tile, most).max() > most:
        metrics["limit_reached"] = True
    if new_tracker is not None:
        crowds_as_objects = data_options.get("crowds_as_objects", False)
        at_thresholds = partial(new_tracker, thresholds_for(card, chosen, class_agnostic))
        metrics |= score_tracking(chosen, tracked, at_thresholds, class_agnostic, crowds_as_objects)
    if page is not None:
        shown = ReportData(
            model=card.architecture.name if isinstance(model, Model) else os.fspath(model),
            data=paths_of(data),
            data_options=dict(data_options),
            card=msgspec.structs.replace(card, tile=loaded.tile),
            is_export=isinstance(loaded.runner, Exported),
            metrics=metrics,
            settings={"Split": name} | ({"Classes": "all taken as one"} if class_agnostic else {}),
            predicted=Predicted(chosen, found, class_agnostic),
            splits={name: chosen},
            findings=dataset.findings,
        )
        write_report(page, shown)
        note(f"The report is {page}.")
    return metrics
