"""The report that a training ends with."""

import copy
from dataclasses import replace

from foveal.core.errors import FovealError, first_line
from foveal.core.instances import Instances
from foveal.core.messages import warn
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.inference.model import load
from foveal.models.storage import CUSTOM
from foveal.reporting.data import Predicted, ReportData
from foveal.reporting.page import write_report
from foveal.reporting.run import run_report, with_predictions
from foveal.training.detection import DetectionTask


def write_final_report(
    folder: RunFolder, state: TrainerState, task: DetectionTask, best: list[Instances] | None
) -> bool:
    """Returns whether it is written. The models are safe by now, and no failure here may fail the run."""
    try:
        write_report(folder.report, _report_data(folder, state, task, best))
    except Exception as error:
        cause = str(error) if isinstance(error, FovealError) else f"{type(error).__name__}: {first_line(error)}."
        warn(f"The run is whole, but has no new report. {cause} Try again with: {folder.report_command}")
        return False
    return True


def _report_data(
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
