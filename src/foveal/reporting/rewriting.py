"""A run's report, written again from its folder at any point of its training."""

from collections.abc import Iterator
from dataclasses import replace

from foveal.core.errors import InputError
from foveal.core.messages import note, warn
from foveal.engine.folder import RunFolder
from foveal.inference.model import load
from foveal.models.detector import Detector
from foveal.models.storage import CUSTOM
from foveal.reporting.page import write_report
from foveal.reporting.run import run_report, with_predictions
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData, read_training_data
from foveal.training.options import Request
from foveal.training.resuming import relocated

_LACKING = "so this report lacks the pictures and the kinds of error"
_MOVED = "If it has moved, say where: foveal report RUN --data DATA."


def rewrite_report(
    folder: RunFolder, config: RunConfig, moved: dict[str, str], device: str | None, network: Detector | None
) -> None:
    """`moved` says where the run's `data`, `images` or `val` are now."""
    state = folder.load_checkpoint(tensors=False)[1] if folder.checkpoint().exists() else None
    request, splits, notices = relocated(config, Request(**moved)), None, []  # type: ignore[arg-type]
    try:
        splits = read_training_data(request, **config.fingerprint)
    except InputError as error:
        if moved:
            raise
        notices.append(f"The data cannot be read, {_LACKING}. {_without_remedy(error)} {_MOVED}")
    report = run_report(folder, config, state, request, splits)
    if splits and splits.val is not None and folder.model("best").is_file() and config.architecture.detects:
        if config.architecture.name == CUSTOM and network is None:
            notices.append(f"The model is of your own class, {_LACKING}. For those: foveal.report(run, network=...).")
        else:
            model = load(folder.path, device=device, network=network)
            try:
                report = with_predictions(report, model, splits.val)
                notices += _changes(config, splits)
            except InputError as error:
                notices.append(f"The validation images cannot be scored, {_LACKING}. {error}")
    for notice in notices:
        warn(notice)
    write_report(folder.report, replace(report, notices=notices))
    note(f"The report is {folder.report}.")


def _without_remedy(error: InputError) -> InputError:
    return InputError(error.cause, "", error.file, error.place)


def _changes(config: RunConfig, splits: TrainingData) -> Iterator[str]:
    then, now = config.fingerprint.get("val", {}), splits.fingerprint()["val"]
    if then.get("image names") != now["image names"]:
        yield "These are not the images that the run was validated on. Any that it trained on will flatter the model."
    elif then != now:
        yield "The validation labels have changed since training. All but the training curves and tracks go by the new."
