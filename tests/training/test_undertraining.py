import pytest

from foveal.engine.plan import Plan
from foveal.engine.state import TrainerState
from foveal.training.undertraining import undertraining


@pytest.mark.parametrize(
    ("steps", "epoch_steps", "said"),
    [(4, 4, "4 steps (1 epoch)"), (10, 3, "10 steps (3.3 epochs)"), (1, 200, "1 step (0.005 epochs)")],
)
def test_a_short_run_is_told_its_length(steps, epoch_steps, said):
    state = TrainerState(settings={}, plan=Plan(epoch_steps, (steps,)), step=steps)
    assert f"it had {said}." in undertraining(state, is_timed=False)
