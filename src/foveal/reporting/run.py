"""A run's report: the one that its training ends with, and the one that is written again from its folder."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from foveal.core.errors import FovealError, InputError, first_line
from foveal.core.instances import Instances
from foveal.core.messages import counted, duration, note, warn
from foveal.core.sources import Sources, name_of_sets
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.inference.evaluation import found_in_split
from foveal.inference.model import Model, load
from foveal.labels.dataset import Split
from foveal.labels.options import DataOptions
from foveal.loading.tiles import Tiles
from foveal.metrics.splits import score_split
from foveal.models.detector import Detector
from foveal.models.opening import stored_card
from foveal.models.storage import CUSTOM
from foveal.reporting.data import Predicted, ReportData, Training
from foveal.reporting.history import read_history
from foveal.reporting.page import write_report
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData, read_recorded_data
from foveal.training.detection import DetectionTask
from foveal.training.options import Request
from foveal.training.resuming import relocated
from foveal.training.undertraining import needed_length, undertraining

_LACKING = "so this report lacks the pictures and the kinds of error"


def run_report(
    folder: RunFolder, config: RunConfig, state: TrainerState | None, request: Request, data: TrainingData | None
) -> ReportData:
    """All but the predictions. `state` is None if the checkpoint was removed. `request` says where the data is now."""
    best = state.best if state else None
    is_timed = bool(config.recipe.seconds)
    advice = undertraining(state, is_timed) if state and state.ending else None
    training = Training(
        history=read_history(folder.metrics),
        config=folder.config.read_text("utf-8"),
        ending=state.ending if state else "ended",
        seconds=state.seconds if state else None,
        has_model=folder.model("best").is_file(),
        best_step=best.step if best else None,
        validates="val" in config.fingerprint,
        undertrained=advice,
        needed_length=needed_length(state, is_timed) if state and advice else "",
    )
    splits = data.splits if data else {}
    return ReportData(
        model=str(folder.path),
        data=request.sets,
        data_options={name: getattr(request, name) for name in (*DataOptions.__annotations__, "val", "unlabelled")},
        card=config.card(),
        metrics=best.metrics if best else stored.scores if (stored := stored_card(folder.path)) else {},
        settings=_settings(config) | _teaching(folder, data),
        training=training,
        splits={name: split.source if isinstance(split, Tiles) else split for name, split in splits.items()},
        findings=data.findings if data else None,
    )


def _settings(config: RunConfig) -> dict[str, object]:
    recipe = config.recipe
    return {
        "Recipe": recipe.name,
        "Length": counted(recipe.epochs, "epoch") if recipe.epochs else duration(recipe.seconds or 0),
        "Batch": recipe.batch,
        "Optimizer": f"{recipe.optimizer.kind}, at a learning rate of {recipe.optimizer.lr:g}",
        "Seed": config.seed,
    }


def _teaching(folder: RunFolder, data: TrainingData | None) -> dict[str, object]:
    images = f"{data.taught:,} of the {counted(len(data.images), 'training image')}" if data else "some training images"
    return {"Model-labelled by a teacher": images} if folder.taught_labels.exists() else {}


def with_predictions(report: ReportData, model: Model, val: Split) -> ReportData:
    """Scored anew, as the labels may have been corrected, and a trainer may have replaced the model."""
    found = [objects.replace(embeddings=None) for objects in found_in_split(model, val, name_of_sets(report.data))]
    tracks = {key: scores for key, scores in model.card.scores.items() if key in ("tracking", "trackers")}
    metrics = score_split(val, found, False, model.card) | tracks
    return replace(report, predicted=Predicted(val, found), metrics=metrics)


def write_final_report(
    folder: RunFolder, state: TrainerState, task: DetectionTask, best: list[Instances] | None
) -> bool:
    """Returns whether it is written. The models are safe by now, and no failure here may fail the run."""
    try:
        write_report(folder.report, _final_report(folder, state, task, best))
    except Exception as error:
        cause = str(error) if isinstance(error, FovealError) else f"{type(error).__name__}: {first_line(error)}."
        warn(f"The run is whole, but has no new report. {cause} Try again with: {folder.report_command}")
        return False
    return True


def _final_report(
    folder: RunFolder, state: TrainerState, task: DetectionTask, best: list[Instances] | None
) -> ReportData:
    config, data = task.config, task.data
    report = run_report(folder, config, state, config.request, data)
    if data.val is None or not config.architecture.detects:
        return report
    if best is not None:
        return replace(report, predicted=Predicted(task.scored, best))
    # The best model is from before the run was resumed.
    network = copy.deepcopy(task.model) if config.architecture.name == CUSTOM else None
    model = load(folder.path, device=str(task.device), network=network)
    return with_predictions(report, model, task.scored)


def rewrite_report(
    folder: RunFolder, config: RunConfig, moved: dict[str, Sources], device: str | None, network: Detector | None
) -> None:
    """`moved` says where the run's `data`, `images` or `val` are now."""
    state = folder.load_checkpoint(tensors=False)[1] if folder.checkpoint().exists() else None
    request, splits, notices = relocated(config, Request(**moved)), None, []  # type: ignore[arg-type]
    try:
        splits = read_recorded_data(request, folder, config.fingerprint)
    except InputError as error:
        if moved:
            raise
        error.remedy = "If it has moved, say where: foveal report RUN --data DATA."
        notices.append(f"The data cannot be read, {_LACKING}. {error}")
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


def _changes(config: RunConfig, splits: TrainingData) -> Iterator[str]:
    then, now = config.fingerprint.get("val", {}), splits.fingerprint()["val"]
    if then.get("image names") != now["image names"]:
        yield "These are not the images that the run was validated on. Any that it trained on will flatter the model."
    elif then != now:
        yield "The validation labels have changed since training. All but the training curves and tracks go by the new."
