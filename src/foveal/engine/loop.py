"""The one training loop."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Generic

from foveal.core.errors import FovealError
from foveal.core.memory import return_free_memory
from foveal.core.messages import counted, note
from foveal.engine.clock import Clock
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Update
from foveal.engine.interrupts import stop_requests
from foveal.engine.learner import Learner, Outcome
from foveal.engine.plan import refit
from foveal.engine.recipe import BaseStage
from foveal.engine.recorder import Recorder, diagnose
from foveal.engine.scheduler import Scheduler
from foveal.engine.state import Scored, TrainerState
from foveal.engine.task import B, Evaluation

MAX_SKIPPED_IN_A_ROW = 10
_SAVE_SECONDS = 10.0
_MAX_SAVING_SHARE = 0.01
_AFFORDABLE_EVALUATION, _SAMPLED_EVALUATION = 0.15, 0.08
"""Shares of a time budget: an evaluation that would take more than the first is sampled down to the second."""
_REPORT_SECONDS, _MAX_REPORT_SHARE = 1.0, 0.05
_BYTES_WRITTEN_A_SECOND = 250e6


class Interrupted(FovealError):
    """A signal stopped the run, after a checkpoint was saved."""


@dataclass
class Loop(Generic[B]):
    learner: Learner[B]
    state: TrainerState
    folder: RunFolder
    clock: Clock
    recorder: Recorder | None
    patience: int | None = None
    """Epochs without a better score after which a stage ends."""
    save_every: int | None = None
    """Epochs between the models that are kept, each of which is evaluated."""

    def __post_init__(self) -> None:
        self.task, self.recipe, self.ranks = self.learner.task, self.learner.recipe, self.learner.ranks
        self._ema, self._sample_size, self._is_timed = self.learner.ema.model, 1, False
        self._next_save = self.clock.seconds + _SAVE_SECONDS

    @property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.recipe, self.state.plan)

    def run(self) -> None:
        state = self.state
        with stop_requests() as stop:
            try:
                if self.recorder:
                    self.recorder.start(state)
                self.task.sample_validation(state.validation_share)
                self._settle()
                while not state.ending:
                    self._run_stage(state.plan.stage_at(state.step), stop)
            except FovealError as error:
                if error.file is not None:  # Once the file is put right, nothing stands in the way.
                    error.remedy += f" Then go on with: {self.folder.resume_command}"
                raise
            finally:
                if self.recorder:
                    self.recorder.end(state.is_over)

    def _run_stage(self, index: int, stop: threading.Event) -> None:
        state, stage = self.state, self.recipe.stages[index]
        self._enter(index, stage)
        with closing(self.task.batches(count(state.step), self._ema)) as batches:
            while state.step < state.plan.end(index) and not state.ending:
                epoch_before = state.step // state.plan.epoch_steps
                stopping, saving, refitting = self._update(stage, batches, stop)
                if refitting or (self.clock.budget and state.step == state.plan.end(index)):
                    self._refit(index)
                epoch = state.step // state.plan.epoch_steps
                state.evaluation_owed = self._evaluation_due(index, epoch_before, epoch)
                if stopping:
                    self.ranks.from_leader(self._save)
                    remedy = f"Go on with: {self.folder.resume_command}"
                    raise Interrupted(f"stopped at step {state.step:,}, with a checkpoint saved", remedy)
                if saving and not state.evaluation_owed:
                    self._save()
                self._settle()

    def _enter(self, index: int, stage: BaseStage) -> None:
        state = self.state
        if state.stage < index:
            if self.recorder:
                self.recorder.stage(stage, state)
            if stage.start_from == "best" and state.best and state.best.step < state.step:
                note(f"Stage {stage.name} starts from the best checkpoint so far, that of step {state.best.step:,}.")
                self.ranks.from_leader(lambda: None)  # until rank 0 has written it
                self.learner.load_state_dict(self.folder.load_checkpoint("best")[0])
            state.stage = index
        setup = self.learner.enter(stage)
        self._sample_size = setup.sample_size
        if self.ranks.count > 1:
            with closing(self.task.batches([state.step], self._ema, largest=True)) as batches:
                largest = next(batches)
            self.learner.distribute(largest)
        if self.clock.budget and (setup.slows_evaluation or not self._is_timed):
            self._budget_evaluation(self.clock.budget)
        self.clock.enter_stage(state.step)

    def _budget_evaluation(self, budget: float) -> None:
        state, self._is_timed = self.state, True
        cost = self.ranks.from_leader(lambda: self.task.evaluation_seconds(self._ema))
        if cost > _AFFORDABLE_EVALUATION * budget:
            before = state.validation_share
            state.validation_share = self.task.sample_validation(before * _SAMPLED_EVALUATION * budget / cost)
            cost *= state.validation_share / before
        self.clock.evaluation_cost = cost
        # The last model and the best one are written.
        writing = 2 * sum(tensor.nbytes for tensor in self._ema.state_dict().values()) / _BYTES_WRITTEN_A_SECOND
        self.clock.closing_cost = min(_MAX_REPORT_SHARE * budget, _REPORT_SECONDS + cost / 4) + writing

    def _update(self, stage: BaseStage, batches: Iterator[B], stop: threading.Event) -> list[bool]:
        """Returns what the ranks have agreed to do next: stop, save, refit the plan."""
        state, clock, started = self.state, self.clock, time.monotonic()
        step, length = state.step, self.scheduler.window(state.step)
        with self._saving_on_error():
            window = [next(batches) for _ in range(length)]
        waiting = time.monotonic() - started
        leads = self.ranks.leads
        votes = [stop.is_set(), leads and clock.seconds >= self._next_save, leads and clock.wants_refit(step + length)]
        outcome = self.learner.update(window, self.scheduler, step, state.updates + 1, votes)
        state.step += length
        state.updates += outcome.applied
        state.update_seconds += time.monotonic() - started
        clock.record_update(state.step, time.monotonic() - started, waiting, self.task.one_off_work())
        if self.recorder:
            self.recorder.update(self._describe(stage, outcome))
        if outcome.applied:
            state.skipped_in_a_row = 0
        elif not outcome.routine:
            self._note_skip(stage, outcome, step)
        return outcome.votes

    def _note_skip(self, stage: BaseStage, outcome: Outcome, step: int) -> None:
        state = self.state
        if self.recorder and not state.skipped:
            self.recorder.incident(outcome, stage, range(step, state.step))
        state.skipped += 1
        state.skipped_in_a_row += 1
        if state.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise FovealError(
                f"{MAX_SKIPPED_IN_A_ROW} updates in a row were skipped, up to step {state.step:,}: {diagnose(outcome)}",
                f"The last good checkpoint is kept, and {self.folder.incident} holds the first such batch. Look at "
                "its labels, or train again with a lower learning rate (--set optimizer.rate=...) or with "
                "--set precision=fp32.",
            )

    def _refit(self, index: int) -> None:
        state = self.state
        stage_ends = sum(length > 0 for length in state.plan.lengths[index + 1 :]) + 1
        steps_left = self.ranks.from_leader(lambda: self.clock.steps_left(state.step, stage_ends))
        if state.step == state.plan.end(index) and stage_ends == 1 and steps_left < state.step // 20:
            return  # The learning rate has run down, and a few more steps would add nothing.
        if state.step < state.plan.end(index) or stage_ends == 1 or not steps_left:
            state.plan = refit(state.plan, self.recipe.stages, index, state.step, steps_left)

    def _evaluation_due(self, index: int, epoch_before: int, epoch: int) -> bool:
        is_kept = self.save_every and epoch // self.save_every > epoch_before // self.save_every
        if is_kept or self.state.step == self.state.plan.end(index):
            return True
        interval = self.scheduler.evaluation_interval(index)
        interval = min(interval, self.patience or interval)
        return epoch // interval > epoch_before // interval and self.ranks.from_leader(self.clock.affords_evaluation)

    def _settle(self) -> None:
        """Do what is owed at this step, whether it was just reached or resumed at."""
        state, started = self.state, time.monotonic()
        if state.evaluation_owed:
            self._evaluate()
        if not state.published:
            if self.recorder:
                self.recorder.publish(state, self.save_every)
            state.published = True
            if state.ending:
                self._save()
            self.clock.record_evaluation(time.monotonic() - started)

    def _evaluate(self) -> None:
        state = self.state
        with self._saving_on_error():
            evaluation = self.task.evaluate(self._ema)
        if evaluation is None:
            state.best = state.last = Scored(state.step, None, {})
        else:
            self._keep_best(evaluation)
        if state.step >= state.plan.total:
            state.ending = state.ending or "finished"
        state.evaluation_owed, state.published, state.seconds = False, False, self.clock.seconds
        if self.recorder:
            self.recorder.evaluation(state)
        self._save()

    def _keep_best(self, evaluation: Evaluation) -> None:
        """A model that has trained for longer gives way to an earlier one only for a loss beyond the noise."""
        state, plan, score = self.state, self.state.plan, evaluation.score
        state.last, peak = Scored(state.step, score, evaluation.metrics), state.peak or state.best
        if peak is None or peak.score is None or score > peak.score:
            state.best = state.peak = state.last
            return
        state.peak = peak
        if score > peak.score - evaluation.noise:
            state.best = state.last
        waited = (state.step - max(peak.step, plan.start(state.stage))) / plan.epoch_steps
        if self.patience and waited >= self.patience and state.step < plan.end(state.stage):
            state.plan, cause = plan.ending(state.stage, state.step), counted(self.patience, "epoch")
            if state.step >= state.plan.total:
                state.ending = f"stopped early, with no better score for {cause}"
            else:
                note(f"Stage {self.recipe.stages[state.stage].name} ends early, with no better score for {cause}.")

    def _save(self) -> None:
        self.state.seconds = started = self.clock.seconds
        if self.recorder:
            self.recorder.save(self.state)
            return_free_memory()
        self._next_save = started + max(_SAVE_SECONDS, (self.clock.seconds - started) / _MAX_SAVING_SHARE)

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """For work that reads the user's data while the state is whole."""
        try:
            yield
        except FovealError:
            self._save()
            raise

    def _describe(self, stage: BaseStage, outcome: Outcome) -> Update:
        step, plan = self.state.step, self.state.plan
        steps_per_second, waiting_share = self.clock.recent()
        return Update(
            step=step,
            total_steps=plan.total,
            epoch=step / plan.epoch_steps,
            stage=stage.name,
            loss=sum(outcome.losses.values()),
            losses=outcome.losses,
            rates=outcome.lrs,
            gradient_norm=outcome.gradient_norm,
            gradient_norms=outcome.branch_norms,
            skipped=not outcome.applied,
            images_per_second=steps_per_second * self.recipe.batch_in(stage, self.ranks.count) * self._sample_size,
            waiting_share=waiting_share,
            seconds_left=self.clock.seconds_left(plan.total - step),
        )
