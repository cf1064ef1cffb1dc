"""All that a run writes down or tells its hooks. Only rank 0 has a recorder."""

import math
from collections.abc import Callable, Sequence
from typing import Generic

import msgspec

from foveal.core.files import write_atomically
from foveal.core.messages import warn
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook, Update
from foveal.engine.learner import Learner, Outcome
from foveal.engine.state import TrainerState
from foveal.engine.task import B
from foveal.geometry.arrays import Pixels
from foveal.loading.sampling import BatchRequest
from foveal.media.images import encode_image
from foveal.models.storage import write_model, write_tensors
from foveal.training.recipe import Stage

_PICTURED_BATCHES = 2


class _Incident(msgspec.Struct):
    format: int
    step: int
    losses: dict[str, str]
    gradient_norm: str
    files: list[str]


def diagnose(outcome: Outcome) -> str:
    if terms := [term for term, value in outcome.losses.items() if not math.isfinite(value)]:
        return f"the loss is not finite in {', '.join(terms)}"
    return (
        "the gradients are not finite" if not math.isfinite(outcome.gradient_norm) else "a norm's statistics overflow"
    )


class Recorder(Generic[B]):
    def __init__(
        self,
        folder: RunFolder,
        learner: Learner[B],
        hooks: Sequence[Hook],
        report: Callable[[TrainerState], None],
    ) -> None:
        self.folder, self.learner, self.hooks = folder, learner, hooks
        self.task, self._report = learner.task, report

    def start(self, progress: TrainerState) -> None:
        self.folder.rewind_metrics(progress.metrics_bytes)
        for hook in self.hooks:
            hook.on_start(self.folder.path, progress.settings, progress.step)

    def end(self, finished: bool) -> None:
        for hook in self.hooks:
            hook.on_end(finished)

    def save(self, progress: TrainerState) -> None:
        self.folder.save_checkpoint(self.learner.state(), progress)

    def stage(self, stage: Stage, progress: TrainerState, requests: Sequence[BatchRequest]) -> None:
        for hook in self.hooks:
            hook.on_stage(stage.name, progress.step)
        if stage.keep_before and progress.step:
            self._write_models([f"before-{stage.name}"], progress)
        for number, request in enumerate(requests[:_PICTURED_BATCHES], 1):
            self._picture(f"{stage.name}-{number}", self.task.picture(request), progress.step)

    def update(self, update: Update) -> None:
        fields = ("step", "epoch", "stage", "loss", "losses", "rates", "gradient_norm", "gradient_norms", "skipped")
        self.folder.append_metrics({"event": "update"} | {field: getattr(update, field) for field in fields})
        for hook in self.hooks:
            hook.on_update(update)

    def evaluation(self, progress: TrainerState) -> None:
        assert progress.last is not None
        if progress.last.score is not None:
            line = {"step": progress.step, "epoch": progress.step / progress.plan.epoch_steps}
            self.folder.append_metrics(
                {"event": "evaluation", **line, "seconds": progress.seconds, **progress.last.metrics}
            )

    def publish(self, progress: TrainerState, save_every: int | None) -> None:
        """Write the models of the evaluation that has just been saved and, after the last, the report.

        Doing it twice changes nothing.
        """
        last = progress.last
        assert last is not None
        is_best = last == progress.best
        epoch = progress.step // progress.plan.epoch_steps
        kept = f"epoch-{epoch:04d}"
        is_kept = bool(save_every and epoch and epoch % save_every == 0) and not self.folder.model(kept).exists()
        self._write_models(["last", *["best"] * is_best, *[kept] * is_kept], progress)
        if is_best and any(stage.start_from == "best" for stage in self.learner.recipe.stages[progress.stage + 1 :]):
            self.folder.save_checkpoint(self.learner.state(), progress, "best")
        if last.score is not None:
            if is_best:
                for name, picture in self.task.validation_pictures(self.learner.average.model, last.metrics).items():
                    self._picture(name, picture, progress.step)
            for hook in self.hooks:
                hook.on_evaluation(last.metrics, progress.step, is_best)
        if progress.ending:
            self._report(progress)

    def incident(self, outcome: Outcome, step: int, requests: Sequence[BatchRequest]) -> None:
        """Keep all that is needed to repeat a step that was not finite, the other ranks' samples too."""
        tensors, files = self.task.evidence(requests)
        losses = {term: str(value) for term, value in outcome.losses.items()}
        incident = _Incident(1, step, losses, str(outcome.gradient_norm), files)
        place = self.folder.incident
        write_tensors(place / "batch.safetensors", tensors, "foveal-incident", incident)
        write_atomically(place / "step.json", msgspec.json.format(msgspec.json.encode(incident)))
        write_model(place / "weights.safetensors", self.task.model.state_dict(), self.task.card)
        warn(f"Step {step} is skipped: {diagnose(outcome)}. Its batch, files and weights are in {place}.")

    def _write_models(self, names: Sequence[str], progress: TrainerState) -> None:
        model, last = self.learner.average.model, progress.last
        card = self.task.scored_card(model, last.metrics if last and last.step == progress.step else {})
        for name in names:
            write_model(self.folder.model(name), model.state_dict(), card)

    def _picture(self, name: str, pixels: Pixels, step: int) -> None:
        write_atomically(self.folder.sample(name), encode_image(pixels))
        for hook in self.hooks:
            hook.on_picture(self.folder.sample(name), step)
