"""Users' own hooks and models, and the examples that show them."""

import csv
import runpy
from itertools import groupby
from pathlib import Path

import pytest
import torch

import foveal
from foveal.labels.scenes import write_scenes
from tests.engine.runs import After, lines, progress
from tests.learnable import colour_coded_scene
from tests.tiny import resume_tiny, train_tiny

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Diary(foveal.Hook):
    def __init__(self):
        self.calls = []

    def on_start(self, run, settings, step):
        self.run = run
        self.calls.append(("start", settings["recipe"]["batch"], step))

    def on_stage(self, name, step):
        self.calls.append(("stage", name, step))

    def on_update(self, update):
        self.calls.append(("updates", update.stage))

    def on_evaluation(self, metrics, step, is_best):
        assert (self.run / "best.safetensors").exists()
        self.calls.append(("evaluation", step))

    def on_end(self, finished):
        self.calls.append(("end", finished))


def test_hooks_hear_of_a_failure_and_of_the_resume(tiny_scenes, run):
    diary = Diary()
    with pytest.raises(ZeroDivisionError):
        train_tiny(tiny_scenes, run, epochs=2, hooks=[diary, After(6, lambda: 1 / 0)])
    resume_tiny(run, hooks=[diary])
    second_stage = [("stage", "whole", 4), ("updates", "whole")]
    assert [call for call, _ in groupby(diary.calls)] == [
        *[("start", 4, 0), ("stage", "frozen", 0), ("updates", "frozen"), ("evaluation", 4)],
        *[*second_stage, ("end", False)],
        *[("start", 4, 4), ("evaluation", 4), *second_stage, ("evaluation", 8), ("end", True)],
    ]


def test_the_hook_example(tiny_scenes, run):
    runpy.run_path(EXAMPLES / "custom_hook.py")["main"](tiny_scenes, run, "2")
    with (run / "scores.csv").open() as table:
        rows = [(int(step), float(score)) for step, score, _ in csv.reader(table)]
    assert rows == [(line["step"], line["bbox"]["AP"]) for line in lines(run, "evaluation")] != []


def test_the_model_example_learns(run, tmp_path, capsys):
    write_scenes(tmp_path / "data", {"train": 32, "val": 8}, 64, generate=colour_coded_scene)
    torch.manual_seed(0)
    runpy.run_path(EXAMPLES / "custom_model.py")["main"](tmp_path / "data", run, "40", size=64)
    printed = float(capsys.readouterr().out.split()[-1])
    assert printed == pytest.approx(progress(run).best.metrics["bbox"]["AP50"], abs=1e-3)
    assert printed > 0.6
