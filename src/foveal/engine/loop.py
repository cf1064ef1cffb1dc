"""The one training loop."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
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
from foveal.engine.recorder import Recorder, diagnose
from foveal.engine.scheduler import Scheduler, input_size, size_options
from foveal.engine.state import Scored, TrainerState
from foveal.engine.task import B, Evaluation
from foveal.loading.sampling import BatchRequest, draw_images, draws_of
from foveal.training.recipe import Stage

MAX_SKIPPED_IN_A_ROW = 10
_SAVE_SECONDS = 10.0
_MAX_SAVING_SHARE = 0.01
_AFFORDABLE_EVALUATION, _SAMPLED_EVALUATION = 0.15, 0.08
"""Shares of a time budget: an evaluation that would take more than the first is sampled down to the second."""
_REPORT_SECONDS, _MAX_REPORT_SHARE = 1.0, 0.05


class Interrupted(FovealError):
    """A signal stopped the run, after its state was saved."""


@dataclass
class Loop(Generic[B]):
    learner: Learner[B]
    progress: TrainerState
    folder: RunFolder
    clock: Clock
    recorder: Recorder[B] | None
    patience: int | None = None
    """Epochs without a better score after which a stage ends."""
    save_every: int | None = None
    """Epochs between the models that are kept, each of which is evaluated."""

    def __post_init__(self) -> None:
        self.task, self.recipe, self.ranks = self.learner.task, self.learner.recipe, self.learner.ranks
        self._is_timed = False
        self._next_save = self.clock.seconds + _SAVE_SECONDS

    @property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.recipe, self.progress.plan)

    def run(self) -> None:
        progress = self.progress
        with stop_requests() as stop:
            try:
                if self.recorder:
                    self.recorder.start(progress)
                self.task.sample_validation(progress.validation_share)
                self._settle()
                while not progress.ending:
                    self._run_stage(progress.plan.stage_at(progress.step), stop)
            except FovealError as error:
                if error.file is not None:  # Once the file is put right, nothing stands in the way.
                    error.remedy += f" Then go on with: {self.folder.resume_command}"
                raise
            finally:
                if self.recorder:
                    self.recorder.end(progress.is_over)

    def _run_stage(self, index: int, stop: threading.Event) -> None:
        progress, stage = self.progress, self.recipe.stages[index]
        self._enter(index, stage)
        shards = (self._shard(self._request(stage, step)) for step in count(progress.step))
        with closing(self.task.batches(shards)) as batches:
            while progress.step < progress.plan.end(index) and not progress.ending:
                epoch_before = progress.step // progress.plan.epoch_steps
                stopping, saving, refitting = self._update(stage, batches, stop)
                if refitting or (self.clock.budget and progress.step == progress.plan.end(index)):
                    self._refit(index)
                epoch = progress.step // progress.plan.epoch_steps
                progress.evaluation_owed = self._evaluation_due(index, epoch_before, epoch)
                if stopping:
                    self.ranks.from_leader(self._save)
                    remedy = f"Go on with: {self.folder.resume_command}"
                    raise Interrupted(f"stopped at step {progress.step:,}, with the run's state saved", remedy)
                if saving and not progress.evaluation_owed:
                    self._save()
                self._settle()

    def _enter(self, index: int, stage: Stage) -> None:
        progress = self.progress
        is_new = progress.stage < index
        if is_new:
            if self.recorder:
                first_steps = range(progress.step, min(progress.step + 2, progress.plan.end(index)))
                self.recorder.stage(stage, progress, [self._request(stage, step) for step in first_steps])
            if stage.start_from == "best" and progress.best and progress.best.step < progress.step:
                note(f"Stage {stage.name} starts from the best state so far, that of step {progress.best.step:,}.")
                self.ranks.from_leader(lambda: None)  # until rank 0 has written it
                self.learner.restore(self.folder.load_checkpoint("best")[0])
            progress.stage = index
        self.learner.enter(stage)
        if self.ranks.count > 1:
            self.learner.distribute(self._largest_batch(stage))
        # Trackers add to an evaluation's time, so an earlier stage's is then no guide.
        if self.clock.budget and (stage.clip or not self._is_timed):
            self._budget_evaluation(self.clock.budget)
        self.clock.enter_stage(progress.step)

    def _budget_evaluation(self, budget: float) -> None:
        progress, self._is_timed = self.progress, True
        cost = self.ranks.from_leader(lambda: self.task.evaluation_seconds(self.learner.average.model))
        if cost > _AFFORDABLE_EVALUATION * budget:
            before = progress.validation_share
            progress.validation_share = self.task.sample_validation(before * _SAMPLED_EVALUATION * budget / cost)
            cost *= progress.validation_share / before
        self.clock.evaluation_cost = cost
        self.clock.closing_cost = min(_MAX_REPORT_SHARE * budget, _REPORT_SECONDS + cost / 4)

    def _update(self, stage: Stage, batches: Iterator[B], stop: threading.Event) -> list[bool]:
        """Returns what the ranks have agreed to do next: stop, save, refit the plan."""
        progress, clock, started = self.progress, self.clock, time.monotonic()
        step, length = progress.step, self.scheduler.window(progress.step)
        with self._saving_on_error():
            window = [next(batches) for _ in range(length)]
        waiting = time.monotonic() - started
        leads = self.ranks.leads
        votes = [stop.is_set(), leads and clock.seconds >= self._next_save, leads and clock.wants_refit(step + length)]
        outcome = self.learner.update(window, self.scheduler, step, progress.updates + 1, votes)
        progress.step += length
        progress.updates += outcome.applied
        progress.update_seconds += time.monotonic() - started
        clock.record_update(progress.step, time.monotonic() - started, waiting, self.task.one_off_work())
        if self.recorder:
            self.recorder.update(self._describe(stage, outcome))
        if outcome.applied:
            progress.skipped_in_a_row = 0
        elif not outcome.routine:
            self._note_skip(stage, outcome, step)
        return outcome.votes

    def _note_skip(self, stage: Stage, outcome: Outcome, step: int) -> None:
        progress = self.progress
        if self.recorder and not progress.skipped:
            self.recorder.incident(outcome, step, [self._request(stage, other) for other in range(step, progress.step)])
        progress.skipped += 1
        progress.skipped_in_a_row += 1
        if progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise FovealError(
                f"{MAX_SKIPPED_IN_A_ROW} updates in a row were skipped, up to step {progress.step:,}: "
                f"{diagnose(outcome)}",
                f"The last good state is kept, and {self.folder.incident} holds the first such batch. Look at its "
                "labels, or train again with a lower rate (--set optimizer.rate=...) or with --set precision=fp32.",
            )

    def _refit(self, index: int) -> None:
        progress = self.progress
        stage_ends = sum(length > 0 for length in progress.plan.lengths[index + 1 :]) + 1
        steps_left = self.ranks.from_leader(lambda: self.clock.steps_left(progress.step, stage_ends))
        if progress.step == progress.plan.end(index) and stage_ends == 1 and steps_left < progress.step // 20:
            return  # The rate has run down, and a few more steps would add nothing.
        if progress.step < progress.plan.end(index) or stage_ends == 1 or not steps_left:
            progress.plan = refit(progress.plan, self.recipe.stages, index, progress.step, steps_left)

    def _evaluation_due(self, index: int, epoch_before: int, epoch: int) -> bool:
        is_kept = self.save_every and epoch // self.save_every > epoch_before // self.save_every
        if is_kept or self.progress.step == self.progress.plan.end(index):
            return True
        interval = self.scheduler.evaluation_interval(index)
        interval = min(interval, self.patience or interval)
        return epoch // interval > epoch_before // interval and self.ranks.from_leader(self.clock.affords_evaluation)

    def _settle(self) -> None:
        """Do what is owed at this step, whether it was just reached or resumed at."""
        progress, started = self.progress, time.monotonic()
        if progress.evaluation_owed:
            self._evaluate()
        if not progress.published:
            if self.recorder:
                self.recorder.publish(progress, self.save_every)
            progress.published = True
            if progress.ending:
                self._save()
            self.clock.record_evaluation(time.monotonic() - started)

    def _evaluate(self) -> None:
        progress = self.progress
        with self._saving_on_error():
            evaluation = self.task.evaluate(self.learner.average.model) if self.task.validates else None
        if evaluation is None:
            progress.best = progress.last = Scored(progress.step, None, {})
        else:
            self._rank(evaluation)
        if progress.step >= progress.plan.total:
            progress.ending = progress.ending or "finished"
        progress.evaluation_owed, progress.published, progress.seconds = False, False, self.clock.seconds
        if self.recorder:
            self.recorder.evaluation(progress)
        self._save()

    def _rank(self, evaluation: Evaluation) -> None:
        """A model that has trained for longer gives way to an earlier one only for a loss beyond the noise."""
        progress, plan, score = self.progress, self.progress.plan, evaluation.score
        progress.last, peak = Scored(progress.step, score, evaluation.metrics), progress.peak or progress.best
        if peak is None or peak.score is None or score > peak.score:
            progress.best = progress.peak = progress.last
            return
        progress.peak = peak
        if score > peak.score - evaluation.noise:
            progress.best = progress.last
        waited = (progress.step - max(peak.step, plan.start(progress.stage))) / plan.epoch_steps
        if self.patience and waited >= self.patience and progress.step < plan.end(progress.stage):
            progress.plan, cause = plan.ending(progress.stage, progress.step), counted(self.patience, "epoch")
            if progress.step >= progress.plan.total:
                progress.ending = f"stopped early, with no better score for {cause}"
            else:
                note(f"Stage {self.recipe.stages[progress.stage].name} ends early, with no better score for {cause}.")

    def _save(self) -> None:
        self.progress.seconds = started = self.clock.seconds
        if self.recorder:
            self.recorder.save(self.progress)
            return_free_memory()
        self._next_save = started + max(_SAVE_SECONDS, (self.clock.seconds - started) / _MAX_SAVING_SHARE)

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """For work that reads the user's images while the state is whole."""
        try:
            yield
        except FovealError:
            self._save()
            raise

    def _request(self, stage: Stage, step: int) -> BatchRequest:
        """The batch of a step, over all ranks."""
        seed, slots = self.learner.seed, self.recipe.batch_in(stage, self.ranks.count)
        images = draw_images(seed, step, self.task.sample_count, self.recipe.batch, slots, cached=bool(stage.views))
        epoch = step // self.progress.plan.epoch_steps
        # A clip is drawn anew at every step, even where its frames come from fixed views.
        draws = draws_of(images, step, epoch, None if stage.clip else stage.views)
        size = input_size(stage.sizes, self.task.input_size, seed, step)
        return BatchRequest(seed, draws, stage.augment, size, stage.clip)

    def _shard(self, request: BatchRequest) -> BatchRequest:
        return replace(request, draws=request.draws[self.ranks.rank :: self.ranks.count])

    def _largest_batch(self, stage: Stage) -> B:
        size = max(size_options(stage.sizes, self.task.input_size), key=lambda size: size[0] * size[1])
        request = replace(self._shard(self._request(stage, self.progress.step)), size=size)
        with closing(self.task.batches(iter([request]))) as batches:
            return next(batches)

    def _describe(self, stage: Stage, outcome: Outcome) -> Update:
        step, plan = self.progress.step, self.progress.plan
        steps_per_second, waiting_share = self.clock.recent()
        images = self.recipe.batch_in(stage, self.ranks.count) * (stage.clip.length if stage.clip else 1)
        return Update(
            step=step,
            total_steps=plan.total,
            epoch=step / plan.epoch_steps,
            stage=stage.name,
            loss=sum(outcome.losses.values()),
            losses=outcome.losses,
            rates=outcome.rates,
            gradient_norm=outcome.gradient_norm,
            gradient_norms=outcome.branch_norms,
            skipped=not outcome.applied,
            images_per_second=steps_per_second * images,
            waiting_share=waiting_share,
            seconds_left=self.clock.seconds_left(plan.total - step),
        )
