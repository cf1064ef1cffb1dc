"""The report that a training ends with."""

import copy
from dataclasses import replace

from foveal.core.errors import FovealError, first_line
from foveal.core.messages import warn
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.inference.model import load
from foveal.models.storage import CUSTOM
from foveal.reporting.data import Predicted, ReportData
from foveal.reporting.page import write_report
from foveal.reporting.run import RunRecord, with_predictions
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask


def write_final_report(
    folder: RunFolder, config: RunConfig, data: TrainingData, task: DetectionTask, state: TrainerState
) -> bool:
    """Returns whether it is written. The models are safe by now, and no failure here may fail the run."""
    try:
        write_report(folder.report, _report_data(folder, config, data, task, state))
    except Exception as error:
        cause = str(error) if isinstance(error, FovealError) else f"{type(error).__name__}: {first_line(error)}."
        warn(f"The run is whole, but has no new report. {cause} Try again with: {folder.report_command}")
        return False
    return True


def _report_data(
    folder: RunFolder, config: RunConfig, data: TrainingData, task: DetectionTask, state: TrainerState
) -> ReportData:
    report = RunRecord(folder, config, state).report_data(config.request, data)
    if data.val is None or not config.architecture.detects:
        return report
    if task.best is not None:
        return replace(report, predicted=Predicted(task.scored, task.best))
    # The best model is from before the run was resumed.
    network = copy.deepcopy(task.model) if config.architecture.name == CUSTOM else None
    best = load(folder.path, device=str(next(task.model.parameters()).device), network=network)
    return with_predictions(report, best, task.scored)
