"""Time budgets, on a clock that only the work moves."""

import time

import pytest

import foveal
from foveal.engine.loop import Interrupted
from foveal.labels.dataset import Split
from foveal.labels.scenes import write_scenes
from foveal.reporting import run as reports
from foveal.training.detection import DetectionTask
from tests.engine.runs import After, progress, terminate
from tests.tiny import resume_tiny, train_tiny

EVALUATE = DetectionTask.evaluate


@pytest.fixture
def now(monkeypatch):
    """A step takes 0.1 s behind a frozen backbone and 0.4 s without; an evaluation takes 3 s, and the report 1.5."""
    seconds, subject = [0.0], reports._final_report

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
    monkeypatch.setattr(reports, "_final_report", lambda *a: seconds.__setitem__(0, seconds[0] + 1.5) or subject(*a))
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
    assert "undertrained: it had" in run.undertrained
    assert "--time 2m or more" in run.undertrained
    assert "undertrained: it had" in (tmp_path / "report.html").read_text()


def test_a_validation_set_that_the_budget_cannot_afford_is_sampled(tmp_path, now, monkeypatch, capsys):
    write_scenes(tmp_path / "data", {"train": 16, "val": 100}, 64)
    read, image = [], Split.image

    def slowly(split, index):
        if "val" in split.path(index).name:
            now[0] += 0.1
            read.append(split.path(index).name)
        return image(split, index)

    monkeypatch.setattr(Split, "image", slowly)
    monkeypatch.setattr(DetectionTask, "evaluate", EVALUATE)
    monkeypatch.setattr(DetectionTask, "evaluation_seconds", lambda task, _: 0.1 * len(task.scored))
    with pytest.raises(Interrupted):
        train_tiny(tmp_path / "data", tmp_path / "run", epochs=None, time="30s", hooks=[After(50, terminate)])
    run = resume_tiny(tmp_path / "run")
    assert run.metrics["sample"] == {"images": 24, "of": 100}
    assert len(set(read)) == 24
    assert capsys.readouterr().err.count("a fixed sample: 24 of 100 images") == 2
    assert progress(run.path).update_seconds > 20
    assert now[0] < 33  # The fake cost of reading also falls on the pictures, which are cheap in fact.
