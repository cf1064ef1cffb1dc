"""The report that a training ends with."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from foveal.core.errors import FovealError, first_line
from foveal.core.instances import Instances
from foveal.core.messages import warn
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook
from foveal.engine.state import TrainerState
from foveal.inference.model import load
from foveal.metrics.detection import Metrics
from foveal.models.storage import CUSTOM
from foveal.reporting.data import Predicted, ReportData
from foveal.reporting.page import write_report
from foveal.reporting.run import RunRecord, with_predictions
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask


class ReportedDetection(DetectionTask, Hook):
    """Keeps the best evaluation's predictions, so that the report need not make them again."""

    latest: list[Instances] | None = None
    best: list[Instances] | None = None

    def score(self, found: list[Instances]) -> Metrics:
        self.latest = found if self.ranks.leads else None
        return super().score(found)

    def on_evaluation(self, metrics: dict[str, Any], step: int, is_best: bool) -> None:
        self.best, self.latest = self.latest if is_best else self.best, None


@dataclass
class FinalReport:
    folder: RunFolder
    config: RunConfig
    data: TrainingData
    detection: ReportedDetection | None
    is_written: bool = False

    def write(self, progress: TrainerState) -> None:
        """The models are safe by now, and no failure here may fail the run."""
        try:
            write_report(self.folder.report, self._subject(progress))
            self.is_written = True
        except Exception as error:
            cause = str(error) if isinstance(error, FovealError) else f"{type(error).__name__}: {first_line(error)}."
            warn(f"The run is whole, but has no new report. {cause} Try again with: {self.folder.report_command}")

    def _subject(self, progress: TrainerState) -> ReportData:
        subject = RunRecord(self.folder, self.config, progress).subject(self.config.request, self.data)
        if self.detection is None or self.data.val is None:
            return subject
        if self.detection.best is not None:
            predicted = Predicted(self.detection.scored, self.detection.best)
            return replace(subject, predicted=predicted)
        # The best model is from before the run was resumed.
        trained = self.detection.model
        network = copy.deepcopy(trained) if self.config.architecture.name == CUSTOM else None
        best = load(self.folder.path, device=str(next(trained.parameters()).device), network=network)
        return with_predictions(subject, best, self.detection.scored)
