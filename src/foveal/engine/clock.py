"""Measures a run's speed, and works out what a time budget still allows."""

import time
from collections import deque
from typing import NamedTuple

from foveal.engine.task import OneOffWork

_RECENT_SHARE = 0.1
_REFITS = 20
_FIRST_REFITS = (2, 8, 32)
"""Steps into a stage after which its speed, unknown until then, is measured anyway."""
_MAX_EVALUATION_SHARE = 0.04
"""Under a budget, the most of the time that evaluations before a stage's end may take."""


class _Mark(NamedTuple):
    step: int
    busy: float
    waiting: float
    one_off: float


class Clock:
    def __init__(self, budget: float | None, seconds_before: float) -> None:
        self.budget = budget
        self.closing_cost = 0.0
        """Seconds to keep for what follows the last evaluation."""
        self._origin = time.monotonic() - seconds_before
        self.evaluation_cost = 0.0
        self._evaluating = 0.0
        self._marks: deque[_Mark] = deque()
        self._pending = 0.0
        self._entered_at = 0
        self._refitted_at = 0
        self._next_refit = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def enter_stage(self, step: int) -> None:
        self._marks = deque([_Mark(step, 0.0, 0.0, 0.0)])
        self._entered_at = self._refitted_at = step

    def record_update(self, step: int, busy: float, waiting: float, one_off: OneOffWork) -> None:
        last = self._marks[-1]
        self._marks.append(_Mark(step, last.busy + busy, last.waiting + waiting, one_off.spent))
        self._pending = one_off.pending
        horizon = _RECENT_SHARE * self.budget if self.budget else 10.0
        # A stage's first step is slow, as kernels are chosen and workers start, so it is soon forgotten.
        while len(self._marks) > 2 and (
            self._marks[0].step == self._entered_at or self._marks[-1].busy - self._marks[1].busy > horizon
        ):
            self._marks.popleft()

    def record_evaluation(self, seconds: float) -> None:
        self.evaluation_cost = seconds
        self._evaluating += seconds

    def recent(self) -> tuple[float, float]:
        """Steps a second, and the share of the time spent waiting for data."""
        first, last = self._marks[0], self._marks[-1]
        busy = max(1e-9, last.busy - first.busy)
        return (last.step - first.step) / busy, (last.waiting - first.waiting) / busy

    def seconds_left(self, steps: int) -> float:
        if self.budget:
            return max(0.0, self.budget - self.seconds)
        return steps * self._step_seconds() + self._pending + self.evaluation_cost

    def wants_refit(self, step: int) -> bool:
        if self.budget is None:
            return False
        early = any(self._refitted_at < self._entered_at + steps <= step for steps in _FIRST_REFITS)
        return early or self.seconds >= self._next_refit

    def steps_left(self, step: int, evaluations: int) -> int:
        """The steps that fit in the budget beside that many evaluations. Also sets the time of the next refit."""
        assert self.budget is not None
        seconds = self.budget - self.seconds - evaluations * self.evaluation_cost - self.closing_cost
        self._refitted_at, self._next_refit = step, self.seconds + min(self.budget / _REFITS, max(0.5, seconds / 2))
        if seconds <= 0:
            return 0
        seconds = max(seconds - self._evaluation_allowance(), seconds * (1 - _MAX_EVALUATION_SHARE))
        per_step = self._step_seconds()
        # If the one-off work cannot be finished, every step that is left pays for some of it.
        steps_per_second, _ = self.recent()
        return int(max((seconds - self._pending) / per_step, seconds * steps_per_second if self._pending else 0))

    def affords_evaluation(self) -> bool:
        if self.budget is None:
            return True
        earned = _MAX_EVALUATION_SHARE * self.seconds - self._evaluating
        return self.evaluation_cost <= earned and self.budget - self.seconds > 4 * self.evaluation_cost

    def _evaluation_allowance(self) -> float:
        assert self.budget is not None
        allowance = _MAX_EVALUATION_SHARE * self.budget - self._evaluating
        return allowance if allowance >= self.evaluation_cost else 0.0

    def _step_seconds(self) -> float:
        first, last = self._marks[0], self._marks[-1]
        busy = last.busy - first.busy
        return max(busy - (last.one_off - first.one_off), busy / 50, 1e-6) / max(1, last.step - first.step)
