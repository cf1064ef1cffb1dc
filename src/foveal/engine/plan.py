"""How many steps each stage has. A step is one batch."""

from collections.abc import Sequence

import msgspec

from foveal.engine.recipe import BaseRecipe, BaseStage

_GUESSED_STEPS = 1000


class Plan(msgspec.Struct, frozen=True):
    epoch_steps: int
    lengths: tuple[int, ...]
    schedule_anchor: tuple[int, float] = (0, 0.0)
    """A step, and the share of the learning rate schedule that is behind it. Only a selective resume moves it."""

    @property
    def total(self) -> int:
        return sum(self.lengths)

    def start(self, stage: int) -> int:
        return sum(self.lengths[:stage])

    def end(self, stage: int) -> int:
        return self.start(stage + 1)

    def stage_at(self, step: float) -> int:
        return next((stage for stage in range(len(self.lengths)) if step < self.end(stage)), len(self.lengths) - 1)

    def ending(self, stage: int, step: int) -> "Plan":
        """With that stage cut short at that step."""
        lengths = (*self.lengths[:stage], step - self.start(stage), *self.lengths[stage + 1 :])
        return msgspec.structs.replace(self, lengths=lengths)

    def schedule_step(self, step: int) -> float:
        """Where on the learning rate schedule a step lies: at itself, unless the anchor was moved."""
        anchor, behind = self.schedule_anchor
        if not anchor and not behind:
            return step
        return self.total * (behind + (1 - behind) * (step - anchor) / max(1, self.total - anchor))


def _divide(
    steps: int, stages: Sequence[BaseStage], epoch_steps: int, earlier_share: float = 0.0, whole_epochs: bool = False
) -> tuple[int, ...]:
    """Share `steps` among stages, which follow others that had `earlier_share` of the run."""
    lengths = {}
    for index, stage in enumerate(stages):
        if stage.share is not None:
            length = steps * stage.share / max(1 - earlier_share, stage.share, 1e-9)
            if stage.max_epochs is not None:
                length = min(length, stage.max_epochs * epoch_steps)
            unit = epoch_steps if whole_epochs and length >= epoch_steps else 1
            lengths[index] = int(length + 1e-6) // unit * unit
    takers = [index for index in range(len(stages)) if index not in lengths] or [0]
    spare = steps - sum(lengths.values())
    for position, index in enumerate(takers):
        lengths[index] = lengths.get(index, 0) + spare // len(takers) + (position < spare % len(takers))
    return tuple(lengths[index] for index in range(len(stages)))


def plan_run(recipe: BaseRecipe, sample_count: int) -> Plan:
    """Under a time budget this is a placeholder, which the first steps' speed replaces."""
    epoch_steps = sample_count // recipe.batch
    steps = recipe.epochs * epoch_steps if recipe.epochs else _GUESSED_STEPS
    return Plan(epoch_steps, _divide(steps, recipe.stages, epoch_steps, whole_epochs=True))


def refit(plan: Plan, stages: Sequence[BaseStage], stage: int, step: int, steps_left: int) -> Plan:
    """The plan with `steps_left` more steps after `step`, which is in `stage`. The past is kept as it was."""
    done = step - plan.start(stage)
    unclaimed = 1 - sum(other.share or 0 for other in stages)
    takers = sum(other.share is None for other in stages)
    earlier_share = sum(unclaimed / takers if other.share is None else other.share for other in stages[:stage])
    current, *later = _divide(done + steps_left, stages[stage:], plan.epoch_steps, earlier_share)
    if current < done:
        current, later = done, list(_divide(steps_left, stages[stage + 1 :], plan.epoch_steps))
    return msgspec.structs.replace(plan, lengths=(*plan.lengths[:stage], current, *later))
