"""What a run's report shows."""

from dataclasses import dataclass, replace

from foveal.core.messages import counted, duration
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.inference.evaluation import found_in_split
from foveal.inference.model import Model
from foveal.labels.dataset import Split
from foveal.labels.options import DataOptions
from foveal.loading.tiles import Tiles
from foveal.metrics.splits import score_split
from foveal.models.storage import read_model
from foveal.reporting.data import Predicted, ReportData, Training
from foveal.reporting.history import read_history
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.options import Request
from foveal.training.undertraining import needed_length, undertraining


@dataclass(frozen=True)
class RunRecord:
    folder: RunFolder
    config: RunConfig
    state: TrainerState | None
    """None if the checkpoint was removed."""

    @property
    def has_model(self) -> bool:
        return self.folder.model("best").is_file()

    def report_data(self, request: Request, data: TrainingData | None) -> ReportData:
        """All but the predictions. `request` says where the data is now."""
        folder, state = self.folder, self.state
        best = state.best if state else None
        is_timed = bool(self.config.recipe.seconds)
        advice = undertraining(state, is_timed) if state and state.ending else None
        training = Training(
            history=read_history(folder.metrics),
            config=folder.config.read_text("utf-8"),
            ending=state.ending if state else "ended",
            seconds=state.seconds if state else None,
            has_model=self.has_model,
            best_step=best.step if best else None,
            validates="val" in self.config.fingerprint,
            undertrained=advice,
            needed_length=needed_length(state, is_timed) if state and advice else "",
        )
        return ReportData(
            model=str(folder.path),
            data=str(request.data),
            data_options={name: getattr(request, name) for name in (*DataOptions.__annotations__, "val")},
            card=self.config.card(),
            metrics=best.metrics
            if best
            else read_model(folder.model("best"), tensors=False)[1].scores
            if self.has_model
            else {},
            settings=self._settings(),
            training=training,
            splits={name: _uncut(split) for name, split in data.splits.items()} if data else {},
            findings=data.findings if data else None,
        )

    def _settings(self) -> dict[str, object]:
        recipe = self.config.recipe
        return {
            "Recipe": recipe.name,
            "Length": counted(recipe.epochs, "epoch") if recipe.epochs else duration(recipe.seconds or 0),
            "Batch": recipe.batch,
            "Optimizer": f"{recipe.optimizer.kind}, at a learning rate of {recipe.optimizer.lr:g}",
            "Seed": self.config.seed,
        }


def _uncut(split: Split) -> Split:
    return split.source if isinstance(split, Tiles) else split


def with_predictions(report: ReportData, model: Model, val: Split) -> ReportData:
    """Scored anew, as the labels may have been corrected, and a trainer may have replaced the model."""
    found = [objects.replace(embeddings=None) for objects in found_in_split(model, val, report.data)]
    tracks = {key: scores for key, scores in model.card.scores.items() if key in ("tracking", "trackers")}
    metrics = score_split(val, found, False) | tracks
    return replace(report, predicted=Predicted(val, found), metrics=metrics)
