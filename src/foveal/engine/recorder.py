"""All that a run writes down or tells its hooks. Only rank 0 has a recorder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from foveal.core.messages import warn
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook, Update
from foveal.engine.learner import Learner, Outcome
from foveal.engine.state import Scored, TrainerState


def diagnose(outcome: Outcome) -> str:
    if terms := [term for term, value in outcome.losses.items() if not math.isfinite(value)]:
        return f"the loss is not finite in {', '.join(terms)}"
    if not math.isfinite(outcome.gradient_norm):
        return "the gradients are not finite"
    return "a norm's statistics overflow"


@dataclass
class Recorder:
    folder: RunFolder
    learner: Learner[Any]
    hooks: Sequence[Hook]

    def start(self, state: TrainerState) -> None:
        self.folder.rewind_metrics(state.metrics_bytes)
        for hook in self.hooks:
            hook.on_start(self.folder.path, state.settings, state.step)

    def end(self, finished: bool) -> None:
        for hook in self.hooks:
            hook.on_end(finished)

    def save(self, state: TrainerState) -> None:
        self.folder.save_checkpoint(self.learner.state_dict(), state)

    def stage(self, stage: Any, state: TrainerState) -> None:
        for hook in self.hooks:
            hook.on_stage(stage.name, state.step)
        if stage.keep_before and state.step:
            self._write_models([f"before-{stage.name}"], state)

    def update(self, update: Update) -> None:
        fields = ("step", "epoch", "stage", "loss", "losses", "rates", "gradient_norm", "gradient_norms", "skipped")
        self.folder.append_metrics({"event": "update"} | {field: getattr(update, field) for field in fields})
        for hook in self.hooks:
            hook.on_update(update)

    def evaluation(self, state: TrainerState) -> None:
        if state.last and state.last.score is not None:
            line = {"step": state.step, "epoch": state.step / state.plan.epoch_steps}
            self.folder.append_metrics({"event": "evaluation", **line, "seconds": state.seconds, **state.last.metrics})

    def publish(self, state: TrainerState, save_every: int | None) -> None:
        """Write the models of the evaluation that has just been saved. Doing it twice changes nothing."""
        is_best = state.last == state.best
        epoch = state.step // state.plan.epoch_steps
        kept = f"epoch-{epoch:04d}"
        is_kept = bool(save_every and epoch and epoch % save_every == 0) and not self.folder.model(kept).exists()
        self._write_models(["last", *["best"] * is_best, *[kept] * is_kept], state)
        if is_best and any(stage.start_from == "best" for stage in self.learner.recipe.stages[state.stage + 1 :]):
            self.folder.save_checkpoint(self.learner.state_dict(), state, "best")
        if state.last and state.last.score is not None:
            self.announce(state.last, is_best)

    def announce(self, scored: Scored, is_best: bool) -> None:
        for hook in self.hooks:
            hook.on_evaluation(scored.metrics, scored.step, is_best)

    def incident(self, outcome: Outcome, stage: Any, steps: range) -> None:
        """For the first update that was not finite, on the batches of these steps."""
        warn(f"Step {steps.start} is skipped: {diagnose(outcome)}.")

    def _write_models(self, names: Sequence[str], state: TrainerState) -> None:
        metrics = state.last.metrics if state.last and state.last.step == state.step else {}
        self.learner.task.save(self.learner.ema.model, metrics, [self.folder.model(name) for name in names])
