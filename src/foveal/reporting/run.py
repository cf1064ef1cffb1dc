"""What a run's report shows."""

from dataclasses import replace

from foveal.core.messages import counted, duration
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.inference.evaluation import found_in_split
from foveal.inference.model import Model
from foveal.labels.dataset import Split
from foveal.labels.options import DataOptions
from foveal.loading.tiles import Tiles
from foveal.metrics.splits import score_split
from foveal.models.opening import stored_card
from foveal.reporting.data import Predicted, ReportData, Training
from foveal.reporting.history import read_history
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.options import Request
from foveal.training.undertraining import needed_length, undertraining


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
    return ReportData(
        model=str(folder.path),
        data=str(request.data),
        data_options={name: getattr(request, name) for name in (*DataOptions.__annotations__, "val")},
        card=config.card(),
        metrics=best.metrics if best else stored.scores if (stored := stored_card(folder.path)) else {},
        settings=_settings(config),
        training=training,
        splits={name: _uncut(split) for name, split in data.splits.items()} if data else {},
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


def _uncut(split: Split) -> Split:
    return split.source if isinstance(split, Tiles) else split


def with_predictions(report: ReportData, model: Model, val: Split) -> ReportData:
    """Scored anew, as the labels may have been corrected, and a trainer may have replaced the model."""
    found = [objects.replace(embeddings=None) for objects in found_in_split(model, val, report.data)]
    tracks = {key: scores for key, scores in model.card.scores.items() if key in ("tracking", "trackers")}
    metrics = score_split(val, found, False) | tracks
    return replace(report, predicted=Predicted(val, found), metrics=metrics)
