"""The loop on a task that has no images: a line is fitted to numbers, with the EMA model as a teacher."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from foveal.engine.clock import Clock
from foveal.engine.folder import RunFolder
from foveal.engine.learner import Learner
from foveal.engine.loop import Interrupted, Loop
from foveal.engine.plan import plan_run
from foveal.engine.ranks import Ranks
from foveal.engine.recipe import BaseRecipe, BaseStage, Optimizer
from foveal.engine.recorder import Recorder
from foveal.engine.state import TrainerState
from foveal.engine.task import Evaluation, StageSetup, Task
from foveal.models.detector import Loss, Role
from tests.engine.runs import After, assert_same_run, lines, terminate

STAGES = BaseStage(name="labelled", losses={"taught": 0}), BaseStage(name="both")
RECIPE = BaseRecipe(name="line", epochs=20, batch=8, optimizer=Optimizer(lr=0.2, weight_decay=0), stages=STAGES)


class Line(Task):
    def __init__(self):
        self.model, self.teachers, self.students = nn.Linear(1, 1), [], []
        nn.init.zeros_(self.model.weight)
        nn.init.zeros_(self.model.bias)

    def roles(self):
        return {"weight": Role("head", "weight"), "bias": Role("head", "bias")}

    def enter(self, stage):
        return StageSetup({"labelled": 1.0, "taught": 0.1})

    def batches(self, steps, ema, largest=False):
        for step in steps:
            self.teachers.append(ema.weight.item())
            self.students.append(self.model.weight.item())
            x = torch.randn(8, 1, generator=torch.Generator().manual_seed(step))
            yield torch.cat([x, 3 * x - 1, ema(x)], dim=1)

    def losses(self, batch):
        errors = (self.model(batch[:, :1]) - batch[:, 1:]).square().sum(dim=0)
        return {"labelled": Loss(errors[0], torch.tensor(8)), "taught": Loss(errors[1], torch.tensor(8))}

    def evaluate(self, ema):
        error = abs(ema.weight.item() - 3) + abs(ema.bias.item() + 1)
        return Evaluation(-error, {"error": error})

    def save(self, ema, metrics, files):
        for file in files:
            save_file(ema.state_dict(), file)


def fit(run, hooks=()):
    """Goes on from the folder's checkpoint, if it has one."""
    folder, learner = RunFolder(run), Learner(Line(), RECIPE, 0, Ranks(), torch.float32)
    state = TrainerState(settings={}, plan=plan_run(RECIPE, 40))
    if folder.checkpoint().exists():
        tensors, state = folder.load_checkpoint()
        learner.load_state_dict(tensors)
    with folder.locked():
        Loop(learner, state, folder, Clock(None, 0), Recorder(folder, learner, hooks)).run()
    return learner.task


def test_it_learns(run):
    fit(run)
    best = load_file(run / "best.safetensors")
    assert [best["weight"].item(), best["bias"].item()] == pytest.approx([3, -1], abs=0.05)
    terms = {line["stage"]: set(line["losses"]) for line in lines(run, "update")}
    assert terms == {"labelled": {"labelled"}, "both": {"labelled", "taught"}}


def test_each_batch_is_built_with_the_ema_of_all_updates_before_it(run):
    task, expected = fit(run), [0.0]
    for update, weight in enumerate(task.students[1:], 1):
        decay = 0.8 * (1 - torch.tensor(-update / 5).exp().item())  # A run of 100 updates has an EMA that spans 5.
        expected.append(decay * expected[-1] + (1 - decay) * weight)
    assert len(expected) == 100
    assert task.teachers == pytest.approx(expected, abs=1e-4)


def test_it_resumes_to_the_bit(run, tmp_path):
    fit(tmp_path / "whole")
    with pytest.raises(Interrupted):
        fit(run, [After(57, terminate)])
    fit(run)
    assert_same_run(run, tmp_path / "whole")
