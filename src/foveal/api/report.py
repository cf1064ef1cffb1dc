"""`foveal.report`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from foveal.core.errors import InputError
from foveal.core.files import PathLike
from foveal.core.messages import note, warn
from foveal.engine.folder import RunFolder
from foveal.inference.model import load
from foveal.models.detector import Detector
from foveal.models.devices import choose_device
from foveal.models.storage import CUSTOM
from foveal.reporting.page import require_room_for_report, write_report
from foveal.reporting.run import RunRecord, with_predictions
from foveal.training.config import RunConfig, read_config
from foveal.training.data import TrainingData, read_training_data
from foveal.training.options import Request
from foveal.training.resuming import relocated

_LACKING = "so this report lacks the pictures and the kinds of error"
_MOVED = "If it has moved, say where: foveal report RUN --data DATA."


def report(
    run: PathLike,
    *,
    data: PathLike | None = None,
    images: PathLike | None = None,
    val: PathLike | None = None,
    device: str | None = None,
    network: Detector | None = None,
) -> Path:
    """Write a run's `report.html` again, at any point of its training, and return that file's path.

    `data`, `images` and `val` say where those are now, if they have moved.
    For a model of your own class, pass an instance of it as `network`.
    """
    folder = RunFolder(Path(run).expanduser())
    config = read_config(folder.config)
    choose_device(device)
    require_room_for_report(folder.report)
    record = RunRecord(
        folder, config, folder.load_checkpoint(tensors=False)[1] if folder.checkpoint().exists() else None
    )
    places = {"data": data, "images": images, "val": val}
    moved = {name: os.fspath(place) for name, place in places.items() if place is not None}
    request, splits, notices = relocated(config, Request(**moved)), None, []  # type: ignore[arg-type]
    try:
        splits = read_training_data(request, **config.fingerprint)
    except InputError as error:
        if moved:
            raise
        notices.append(f"The data cannot be read, {_LACKING}. {_without_remedy(error)} {_MOVED}")
    subject = record.subject(request, splits)
    if splits and splits.val is not None and record.has_detector:
        if config.architecture.name == CUSTOM and network is None:
            notices.append(f"The model is of your own class, {_LACKING}. For those: foveal.report(run, network=...).")
        else:
            model = load(folder.path, device=device, network=network)
            try:
                subject = with_predictions(subject, model, splits.val)
                notices += _changes(config, splits)
            except InputError as error:
                notices.append(f"The validation images cannot be scored, {_LACKING}. {error}")
    for notice in notices:
        warn(notice)
    write_report(folder.report, replace(subject, notices=[*subject.notices, *notices]))
    note(f"The report is {folder.report}.")
    return folder.report


def _without_remedy(error: InputError) -> InputError:
    return InputError(error.cause, "", error.file, error.place)


def _changes(config: RunConfig, splits: TrainingData) -> Iterator[str]:
    then, now = config.fingerprint.get("val", {}), splits.fingerprint()["val"]
    if then.get("image names") != now["image names"]:
        yield "These are not the images that the run was validated on. Any that it trained on will flatter the model."
    elif then != now:
        yield "The validation labels have changed since training. All but the training curves and tracks go by the new."
