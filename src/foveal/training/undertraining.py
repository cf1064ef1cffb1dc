"""Tells a run that was too short to be of use, and what it would have needed."""

import math

from foveal.core.messages import counted
from foveal.engine.state import TrainerState

_FEWEST_STEPS, _FEWEST_EPOCHS = 100, 2
_POOR, _USEFUL = 0.1, 0.5
"""In AP50."""
_AMPLE_STEPS, _AMPLE_EPOCHS = 1000, 5


def undertraining(progress: TrainerState, is_timed: bool) -> str | None:
    """What to tell the user, unless the run was long enough or its scores are good all the same."""
    steps, epoch_steps = progress.step, progress.plan.epoch_steps
    score = progress.best.metrics.get("bbox", {}).get("AP50") if progress.best else None
    wanted = max(_AMPLE_STEPS, _AMPLE_EPOCHS * epoch_steps, 3 * steps)
    is_short = steps < max(_FEWEST_STEPS, _FEWEST_EPOCHS * epoch_steps)
    if not (is_short if score is None else score < (_USEFUL if is_short else _POOR)):
        return None
    minutes = math.ceil((progress.seconds + (wanted - steps) * progress.update_seconds / max(1, steps)) / 60)
    length = f"--time {minutes}m" if minutes < 120 else f"--time {math.ceil(minutes / 60)}h"
    reached = "" if score is None else f", to an AP50 of {score:.3f}"
    return (
        f"The model is undertrained: it had {counted(steps, 'step')} ({steps / epoch_steps:.2g} epochs){reached}. "
        f"Train again with {length if is_timed else f'--epochs {math.ceil(wanted / epoch_steps)}'} or more."
    )
