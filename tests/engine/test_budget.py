"""Time budgets, on a clock that only the work moves."""

import time

import pytest

import foveal
from foveal.tasks.detection import DetectionTask
from tests.tiny import train_tiny


@pytest.fixture
def now(monkeypatch):
    """A step takes 0.1 s behind a frozen backbone and 0.4 s without; an evaluation takes 3 s."""
    seconds = [0.0]

    def costing(name, cost):
        real = getattr(DetectionTask, name)

        def timed(task, argument):
            seconds[0] += cost(argument)
            return real(task, argument)

        monkeypatch.setattr(DetectionTask, name, timed)

    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    monkeypatch.setattr(DetectionTask, "evaluation_seconds", lambda *_: 3.0)
    costing("losses", lambda batch: 0.1 if isinstance(batch.inputs, list) else 0.4)
    costing("evaluate", lambda _: 3.0)
    return seconds


class Updates(foveal.Hook):
    def __init__(self):
        self.all = []

    def on_update(self, update):
        self.all.append(update)


def test_stages_share_the_time_and_the_rate_runs_down_as_it_ends(tiny_scenes, tmp_path, now):
    updates = Updates()
    train_tiny(tiny_scenes, tmp_path, epochs=None, time="30s", hooks=[updates])
    assert now[0] == pytest.approx(30, abs=1)
    steps = [sum(update.stage == name for update in updates.all) for name in ("frozen", "whole")]
    assert [0.1 * steps[0], 0.4 * steps[1]] == pytest.approx([12, 12], abs=1.5)
    rates = [update.rates["weight"] for update in updates.all]
    assert rates[-1] < 0.03 * max(rates)


def test_a_budget_too_short_for_anything_still_leaves_a_model(tiny_scenes, tmp_path, now):
    run = train_tiny(tiny_scenes, tmp_path, epochs=None, time=0.01)
    assert 1 <= run.steps <= 2
    assert run.model.is_file()
