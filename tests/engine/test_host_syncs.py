"""A whole update on the `meta` device, whose tensors hold no values: a wait for a GPU shows as a request for one."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from foveal import Instances
from foveal.core.card import Architecture
from foveal.core.classes import ANY_OBJECT
from foveal.engine.learner import Learner
from foveal.engine.plan import plan_run
from foveal.engine.ranks import Ranks
from foveal.engine.scheduler import Scheduler
from foveal.geometry.masks import Patch, mask_array
from foveal.labels.dataset import Split
from foveal.models.catalogue import build_detector, family_of
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.recipes import built_in

aten, Tensor = torch.ops.aten, torch.Tensor


class Reads(TorchFunctionMode):
    """Notes each copy to the host, and answers it with ones. An operation whose shape needs values fails by itself."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function in (Tensor.tolist, Tensor.item, Tensor.cpu, Tensor.__bool__) and arguments[0].is_meta:
            self.waits.append(function.__name__)
            return function(torch.ones_like(arguments[0], device="cpu"))
        result = function(*arguments, **options or {})
        if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and result.is_meta:
            self.waits.append("tensor")
        return result


class Writes(TorchDispatchMode):
    """Notes each copy to the device that CUDA would wait for."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        from_host = any(isinstance(leaf, Tensor) and leaf.is_cpu and leaf.ndim for leaf in tree_leaves(arguments))
        if from_host and isinstance(result, Tensor) and result.is_meta and not (options or {}).get("non_blocking"):
            self.waits.append(str(operation))
        if operation is aten.index_put_.default and any(
            own is not None and own.dtype == torch.bool for own in arguments[1]
        ):
            self.waits.append("a mask as an index")
        return result


def test_the_counter_sees_each_kind_of_wait():
    values, waits = torch.zeros(3, device="meta"), []
    with Reads(waits), Writes(waits):
        torch.ones(3).to("meta", non_blocking=True).add(values).sum()
        assert not waits
        values.tolist(), values.sum().item(), bool(values.any()), values.cpu()
        torch.ones(3).to("meta"), values.new_tensor([1.0]), values[torch.tensor([0, 1])]
        assert len(waits) == 7
        with pytest.raises((RuntimeError, NotImplementedError)):
            values[values > 0]


@pytest.mark.parametrize(
    ("architecture", "most"),
    [
        (Architecture("quick-resnet18", "resnet18", masks=True), 1),
        (Architecture("yolox-nano"), 1),
        (Architecture("yolov8-n"), 1),
        (Architecture("rtmdet-ins-tiny", masks=True), 1),
        (Architecture("dfine-n", masks=True), 2),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_update_seldom_waits_for_the_device(architecture, most, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)
    recipe = built_in(family_of(architecture.name).rules.recipe, "n")
    split = Split.from_instances(ANY_OBJECT, [], [], [])
    detector = build_detector(architecture, 2).to("meta")
    masks = mask_array([Patch(8, 8, np.ones((30, 20), bool))] * 2)
    objects = Instances([[8, 8, 28, 38]] * 2, [0, 1], masks=masks)
    batch = ImageBatch(torch.zeros(2, 64, 64, 3, dtype=torch.uint8), [objects, objects[:0]], (64, 64))
    task = DetectionTask(detector, None, TrainingData(split, None, ()), Ranks(), torch.float32, 0, tmp_path)
    learner, waits = Learner(task, recipe, 0, Ranks(), torch.float32), []
    with Reads([]):
        learner.enter(recipe.stages[-1])
    with Reads(waits), Writes(waits):
        outcome = learner.update([batch], Scheduler(recipe, plan_run(recipe, 100)), 0, 1, [False])
    assert outcome.applied
    assert 1 <= len(waits) <= most, waits
