import pytest

from foveal.engine.plan import Plan
from foveal.engine.state import Scored, TrainerState
from foveal.training.undertraining import undertraining


@pytest.mark.parametrize(
    ("steps", "epoch_steps", "said"),
    [(4, 4, "4 steps (1 epoch)"), (10, 3, "10 steps (3.3 epochs)"), (1, 200, "1 step (0.005 epochs)")],
)
def test_a_short_run_is_told_its_length(steps, epoch_steps, said):
    state = TrainerState(settings={}, plan=Plan(epoch_steps, (steps,)), step=steps)
    assert f"it had {said}." in undertraining(state, is_timed=False)


@pytest.mark.parametrize(("part", "name"), [("bbox", "AP50"), ("tracking", "HOTA")])
def test_a_short_run_is_undertrained_only_if_it_scores_poorly(part, name):
    def advice(score):
        state = TrainerState(settings={}, plan=Plan(30, (30,)), step=30, best=Scored(30, score, {part: {name: score}}))
        return undertraining(state, is_timed=False)

    assert advice(0.9) is None
    assert f"{name} of 0.300" in advice(0.3)
