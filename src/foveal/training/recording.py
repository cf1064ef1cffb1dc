"""What a run on images writes down besides the engine's files: pictures, a bad step's batch, and the report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import msgspec

from foveal.core.drawing import contact_sheet
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.messages import warn
from foveal.core.thresholds import Thresholds
from foveal.core.tiles import SMALLEST_TILE, TileGrid
from foveal.engine.folder import RunFolder
from foveal.engine.learner import Outcome
from foveal.engine.recorder import Recorder, diagnose
from foveal.engine.state import Scored, TrainerState
from foveal.geometry.arrays import Pixels
from foveal.geometry.warps import Warp
from foveal.media.images import encode_image
from foveal.metrics.operating_point import thresholds_at
from foveal.models.storage import write_model, write_tensors
from foveal.training.detection import DetectionTask
from foveal.training.recipe import Stage

_PICTURED_BATCHES, _PICTURED_IMAGES, _PICTURED_VALIDATION_IMAGES = 2, 16, 9

Report = Callable[[RunFolder, TrainerState, DetectionTask, list[Instances] | None], bool]
"""Writes a run's report, given the best model's predictions if they are at hand. Returns whether it could."""


class _Incident(msgspec.Struct):
    format: int
    step: int
    losses: dict[str, str]
    gradient_norm: str
    files: list[str]


@dataclass
class RunRecorder(Recorder):
    task: DetectionTask
    report: Report
    has_reported: bool = False
    _best_predictions: list[Instances] | None = None

    def stage(self, stage: Stage, state: TrainerState) -> None:
        super().stage(stage, state)
        steps = range(state.step, state.plan.end(state.plan.stage_at(state.step)))
        for number, step in enumerate(steps[:_PICTURED_BATCHES], 1):
            pictures = self.task.pictures(self.task.request(stage, step))
            self._write_sheet(f"{stage.name}-{number}", islice(pictures, _PICTURED_IMAGES), state.step)

    def publish(self, state: TrainerState, save_every: int | None) -> None:
        super().publish(state, save_every)
        if state.ending:
            self.has_reported = self.report(self.folder, state, self.task, self._best_predictions)

    def announce(self, scored: Scored, is_best: bool) -> None:
        if is_best and self.task.config.architecture.detects:
            self._best_predictions = self.task.predictions
            self._picture_validation(thresholds_at(scored.metrics["operating_point"]), scored.step)
        self.task.predictions = None
        super().announce(scored, is_best)

    def incident(self, outcome: Outcome, stage: Stage, steps: range) -> None:
        """Keep all that is needed to repeat the update, the other ranks' samples too."""
        task, place = self.task, self.folder.incident
        requests = [task.request(stage, step) for step in steps]
        files = [str(task.sources[key.source].path(key.image)) for request in requests for key in request.keys]
        losses = {term: str(value) for term, value in outcome.losses.items()}
        incident = _Incident(1, steps.start, losses, str(outcome.gradient_norm), files)
        batches = enumerate(map(task.tensors, requests))
        tensors = {f"{number}/{name}": tensor for number, batch in batches for name, tensor in batch.items()}
        write_tensors(place / "batch.safetensors", tensors, "foveal-incident", incident)
        write_atomically(place / "step.json", msgspec.json.format(msgspec.json.encode(incident)))
        write_model(place / "weights.safetensors", task.model.state_dict(), task.config.card())
        warn(f"Step {steps.start} is skipped: {diagnose(outcome)}. Its batch, files and weights are in {place}.")

    def _picture_validation(self, thresholds: Thresholds, step: int) -> None:
        """With tiles, each image is shown by its fullest."""
        task, val, preparation = self.task, self.task.scored, self.task.model.preparation
        shown = range(min(len(val), _PICTURED_VALIDATION_IMAGES))
        found = task.predictions or task.predict(task.predictor(self.learner.ema.model), val, shown)
        sheets: dict[str, list[Pixels]] = {"val-labels": [], "val-predictions": []}
        for index, objects in zip(shown, found, strict=False):
            confident = objects[thresholds.reached_by(objects)].replace(class_map=val.class_map)
            labels, (height, width) = val.objects(index, task.model.geometries), val.sizes[index].tolist()
            grid = TileGrid(height, width, task.config.card().tile or max(SMALLEST_TILE, height, width))
            left, top, right, bottom = grid.fullest(labels.boxes)[0].tolist()
            pixels = preparation.prepare(val.image(index)[top:bottom, left:right])
            size = preparation.fitted_size(bottom - top, right - left)
            fitted = Warp.crop((left, top, right, bottom), (height, width), size)
            for sheet, drawn in zip(sheets.values(), (labels, confident), strict=True):
                sheet.append(drawn.warp(fitted).draw(pixels))
        for name, pictures in sheets.items():
            self._write_sheet(name, pictures, step)

    def _write_sheet(self, name: str, pictures: Iterable[Pixels], step: int) -> None:
        write_atomically(self.folder.sample(name), encode_image(contact_sheet(list(pictures))))
        for hook in self.hooks:
            hook.on_picture(self.folder.sample(name), step)
