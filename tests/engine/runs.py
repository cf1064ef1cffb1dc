"""Ways to disturb a run, and to compare what runs have left."""

import json
import signal

import torch
from safetensors.torch import load_file

import foveal
from foveal.engine.folder import RunFolder
from tests.tiny import Tiny


class Killed(BaseException):
    """Stands for SIGKILL: nothing in Foveal saves on its way out."""


def die():
    raise Killed


def terminate():
    signal.raise_signal(signal.SIGTERM)


class After(foveal.Hook):
    """Does something after the update that reaches a step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_update(self, update):
        if update.step == self.step:
            self.action()


class Poisoned(Tiny):
    """Gives NaN in its n-th training passes, counted from 0: in the `loss`, or only in the `gradient`."""

    def __init__(self, passes, where="loss"):
        super().__init__()
        self.passes, self.where, self.done = passes, where, 0

    def outputs(self, features, size, targets=None):
        if self.training:
            self.done += 1
            if self.done - 1 in self.passes and self.where == "loss":
                features = [features[0] * torch.nan]
        logits, boxes, grid = super().outputs(features, size, targets)
        if self.training and self.done - 1 in self.passes and self.where == "gradient":
            logits.register_hook(lambda gradient: gradient * torch.nan)
        return logits, boxes, grid


class Cramped(Tiny):
    """Runs out of memory above so many images, after its norms have seen them."""

    def __init__(self, room, **options):
        super().__init__(**options)
        self.room = room

    def losses(self, outputs, targets):
        if len(targets.counts) > self.room:
            raise torch.OutOfMemoryError
        return super().losses(outputs, targets)


def state(run):
    return RunFolder(run).load_checkpoint()[0]


def progress(run):
    return RunFolder(run).load_checkpoint(tensors=False)[1]


def lines(run, event=None):
    """The lines of `metrics.jsonl`, without the times, which no two runs share."""
    parsed = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line | {"seconds": None} for line in parsed if event in (None, line["event"])]


def differing(first, second):
    """The names of the tensors that are not the same to the bit."""
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


def section(tensors, name):
    return {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{name}/")}


def files(run):
    return sorted(str(file.relative_to(run)) for file in run.rglob("*") if file.is_file())


def assert_same_run(run, unbroken):
    assert lines(run) == lines(unbroken)
    assert files(run) == files(unbroken)
    for name in files(run):
        if name.endswith(".safetensors"):
            assert differing(load_file(run / name), load_file(unbroken / name)) == [], name
    assert progress(run).best == progress(unbroken).best
