"""Tells a run that was too short to be of use, and what it would have needed."""

import math

from foveal.core.messages import counted
from foveal.engine.state import TrainerState

_FEWEST_STEPS, _FEWEST_EPOCHS = 100, 2
_POOR, _USEFUL = 0.1, 0.5
"""In AP50 or, for a tracker that has no detector, in HOTA."""
_AMPLE_STEPS, _AMPLE_EPOCHS = 1000, 5


def undertraining(state: TrainerState, is_timed: bool) -> str | None:
    """What to tell the user, unless the run was long enough or its scores are good all the same."""
    steps, epoch_steps = state.step, state.plan.epoch_steps
    metrics = state.best.metrics if state.best else {}
    part, name, article = ("bbox", "AP50", "an") if "bbox" in metrics else ("tracking", "HOTA", "a")
    score = metrics.get(part, {}).get(name)
    is_short = steps < max(_FEWEST_STEPS, _FEWEST_EPOCHS * epoch_steps)
    if not (is_short if score is None else score < (_USEFUL if is_short else _POOR)):
        return None
    reached = "" if score is None else f", to {article} {name} of {score:.3f}"
    epochs = f"{round(steps / epoch_steps, 1 if steps > epoch_steps else 3):g} epoch{'s' * (steps != epoch_steps)}"
    return (
        f"The model is undertrained: it had {counted(steps, 'step')} ({epochs}){reached}. "
        f"Train again with {needed_length(state, is_timed)} or more."
    )


def needed_length(state: TrainerState, is_timed: bool) -> str:
    """The option that would make the run long enough, such as `--time 2m` or `--epochs 40`."""
    steps, epoch_steps = state.step, state.plan.epoch_steps
    wanted = max(_AMPLE_STEPS, _AMPLE_EPOCHS * epoch_steps, 3 * steps)
    if not is_timed:
        return f"--epochs {math.ceil(wanted / epoch_steps)}"
    minutes = math.ceil((state.seconds + (wanted - steps) * state.update_seconds / max(1, steps)) / 60)
    return f"--time {minutes}m" if minutes < 120 else f"--time {math.ceil(minutes / 60)}h"
