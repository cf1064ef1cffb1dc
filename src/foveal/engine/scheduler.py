"""Everything that varies during a run, as a pure function of the recipe, the plan and the step."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from foveal.core.messages import counted
from foveal.engine.plan import Plan
from foveal.engine.recipe import BaseRecipe, Schedule
from foveal.models.detector import Role

_MAX_WARMUP_SHARE = 0.1
_MAX_EMA_SHARE = 0.05
"""The most of a run that the EMA may span."""
FEWEST_UPDATES = 2000
"""Accumulating to a nominal batch stops short of leaving a run fewer updates than this."""
_FEWEST_EPOCHS_BY_EPOCH = 50
_FEWEST_EVALUATIONS = 5


class GroupSettings(NamedTuple):
    """What the optimizer is told for one group of parameters."""

    lr: float
    momentum: float
    weight_decay: float


class _Span(NamedTuple):
    """A schedule and the steps that it covers."""

    schedule: Schedule
    start: int
    length: int


@dataclass(frozen=True)
class Scheduler:
    recipe: BaseRecipe
    plan: Plan

    def group_settings(self, step: int, role: Role) -> GroupSettings:
        optimizer = self.recipe.optimizer
        scale = self.recipe.batch * self.full_accumulation / optimizer.nominal_batch
        part = 1.0 if role.part == "head" else getattr(optimizer, f"{role.part}_lr")
        span, elapsed = self._span_at(step)
        lr = optimizer.lr * (scale if "rate" in optimizer.scaled else 1) * self._factor(span, elapsed)
        warmup, warm = span.schedule.warmup, self._warmup_progress(span, elapsed)
        lr += (1 - warm) * ((warmup.bias_lr if role.kind == "bias" else 0) - lr)
        momentum = optimizer.momentum + (1 - warm) * ((warmup.momentum or optimizer.momentum) - optimizer.momentum)
        decay = optimizer.weight_decay * (scale if "weight_decay" in optimizer.scaled else 1)
        return GroupSettings(lr * part, momentum, decay if role.kind in optimizer.decayed else 0.0)

    @property
    def full_accumulation(self) -> int:
        """Batches to an update once warm-up is over."""
        optimizer = self.recipe.optimizer
        if optimizer.accumulate != "nominal":
            return optimizer.accumulate
        return max(1, min(round(optimizer.nominal_batch / self.recipe.batch), self.plan.total // FEWEST_UPDATES))

    def window(self, step: int) -> int:
        """Batches in the update that starts at `step`. It never reaches into the next stage."""
        batches = self.full_accumulation
        if self.recipe.optimizer.accumulate == "nominal":
            batches = round(1 + (batches - 1) * self._warmup_progress(*self._span_at(step)))
        return min(batches, self.plan.end(self.plan.stage_at(step)) - step)

    def ema_decay(self, update: int) -> float:
        """For updates counted from 1. At 0 the EMA is the live weights."""
        ceiling, ramp = self._ema()
        return ceiling * -math.expm1(-update / ramp)

    def evaluation_interval(self, stage: int) -> int:
        """In epochs."""
        epochs = self.plan.total // self.plan.epoch_steps
        return max(1, min(self.recipe.stages[stage].evaluate_every, epochs // _FEWEST_EVALUATIONS))

    def describe(self) -> str:
        """The values that were fitted to the run's length."""
        stages = zip(self.recipe.stages, self.plan.lengths, strict=True)
        lengths = ", ".join(f"{stage.name} {length / self.plan.epoch_steps:.1f}" for stage, length in stages)
        (decay, ramp), warmup = self._ema(), self._warmup_steps(self._span_at(0)[0])
        lr = self.group_settings(warmup, Role("head", "weight")).lr
        return (
            f"{counted(self.plan.total, 'step')}; epochs by stage: {lengths}; "
            f"warm-up {counted(warmup, 'step')}, to a learning rate of {lr:.2g}; "
            f"{counted(self.full_accumulation, 'batch', 'batches')} to an update; "
            + (f"EMA decay {decay:.4f}, ramp {ramp:.0f}" if decay else "no EMA")
        )

    def _ema(self) -> tuple[float, float]:
        ema = self.recipe.ema
        span = max(1.0, _MAX_EMA_SHARE * self.plan.total / self.full_accumulation)
        return (min(ema.decay, 1 - 1 / span), min(ema.ramp, span)) if ema else (0.0, 1.0)

    def _span_at(self, step: int) -> tuple[_Span, float]:
        """The schedule in force, and the steps since it began."""
        position = self.plan.schedule_step(step)
        stage, stages = self.plan.stage_at(position), self.recipe.stages
        openers = [index for index, other in enumerate(stages) if other.schedule or not index]
        first = max(index for index in openers if index <= stage)
        following = min((index for index in openers if index > stage), default=len(stages))
        schedule = stages[first].schedule or self.recipe.schedule
        if schedule.shape == "hold":
            before = (stages[index].schedule or self.recipe.schedule for index in reversed(openers) if index < first)
            last = next((other for other in before if other.shape != "hold"), self.recipe.schedule)
            schedule = Schedule(shape="constant", peak=self._factor(_Span(last, 0, 1), 1))
        start = self.plan.start(first)
        return _Span(schedule, start, self.plan.start(following) - start), position - start

    def _factor(self, span: _Span, elapsed: float) -> float:
        schedule, epoch_steps = span.schedule, self.plan.epoch_steps
        if schedule.by_epoch and span.length >= _FEWEST_EPOCHS_BY_EPOCH * epoch_steps:
            elapsed -= elapsed % epoch_steps
        done = min(1.0, elapsed / max(1, span.length))
        if schedule.shape == "steps":
            return max(schedule.floor, schedule.peak * 0.1 ** sum(done >= share for share in schedule.milestones))
        left = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}.get(schedule.shape, 1.0)
        return schedule.floor + (schedule.peak - schedule.floor) * left

    def _warmup_steps(self, span: _Span) -> int:
        warmup = span.schedule.warmup
        return int(min(warmup.epochs * self.plan.epoch_steps + warmup.steps, _MAX_WARMUP_SHARE * span.length))

    def _warmup_progress(self, span: _Span, elapsed: float) -> float:
        """From 0 at the start of warm-up to 1 at its end."""
        steps = self._warmup_steps(span)
        return min(1.0, elapsed / steps) if steps else 1.0
