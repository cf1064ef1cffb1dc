"""Every family trains and predicts on a stand-in for a GPU, with nothing left on the CPU and few waits."""

import numpy as np
import pytest
import torch

import foveal
from foveal.core.classes import ANY_OBJECT
from foveal.engine.learner import Learner
from foveal.engine.plan import plan_run
from foveal.engine.ranks import Ranks
from foveal.engine.scheduler import Scheduler
from foveal.inference.predictor import Predictor
from foveal.labels.dataset import Split
from foveal.models.catalogue import FAMILIES, name_architecture
from foveal.models.devices import placed
from foveal.tracking.training import comparison
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.recipes import built_in
from tests import arrows
from tests.devices.stand_in import StandIn, is_on_device
from tests.engine.runs import lines
from tests.learnable import write_swapping_squares
from tests.models import learnt
from tests.models.hub.tiny import save_tiny
from tests.tiny import Tiny, train_tiny


def test_the_stand_in_refuses_what_a_gpu_would_and_sees_each_wait():
    with StandIn("cuda") as gpu:
        values = torch.arange(3.0, device="cuda")
        assert (values + torch.ones(3).to("cuda", non_blocking=True) * torch.tensor(2)).device == gpu.device
        assert not gpu.waits
        values.tolist(), bool(values.any()), values[values > 0], values.nonzero(), values.new_tensor([1.0])
        assert values.cpu().device.type == "cpu" != torch.ones(3).to("cuda").device.type
        assert len(gpu.waits) == 7
        for mistake in (lambda: values + torch.ones(3), lambda: torch.ones(3)[values.long()], values.numpy):
            with pytest.raises(AssertionError):
                mistake()
    with StandIn("mps"):
        for options in ({"non_blocking": True}, {"dtype": torch.float64}):
            with pytest.raises(AssertionError):
                torch.ones(3).to("mps", **options)


def smallest(family, task):
    name = f"{family.name}-{family.sizes[0]}"
    architecture = name_architecture(name, "test_resnet" if name == "quick-resnet18" else None)
    return architecture.for_task(task, arrows.CLASSES)


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("family", "task"),
    [(family, task) for family in FAMILIES for task in family.tasks if task != "detect" or len(family.tasks) == 1],
    ids=lambda value: value if isinstance(value, str) else value.rules.recipe,
)
def test_a_family_trains_and_predicts_there(family, task, kind, tmp_path):
    (pixels, objects), detector = learnt.triangles(2), learnt.untrained(smallest(family, task))
    bars = arrows.arrows(np.random.default_rng(0), (learnt.SIDE, learnt.SIDE), np.array([[17, 20], [46, 44]]))[1]
    labels = bars if task in ("pose", "obb") else objects[0]
    recipe, data = (
        built_in(family.rules.recipe, "n"),
        TrainingData(Split.from_instances(ANY_OBJECT, [], [], []), None, ()),
    )
    expected = Predictor(detector, torch.device("cpu")).run(pixels.numpy(), 0, 10)
    with StandIn(kind) as gpu:
        predictor = Predictor(detector, gpu.device)
        gpu.waits.clear()
        found = predictor.run(pixels.numpy(), 0, 10)
        predicting = list(gpu.waits)

        work = DetectionTask(placed(detector, gpu.device), None, data, Ranks(), torch.float32, 0, tmp_path)
        learner = Learner(work, recipe, 0, Ranks(), torch.float32)
        learner.enter(recipe.stages[-1])
        gpu.waits.clear()
        batch = ImageBatch(pixels, [labels, labels[:0]], (learnt.SIDE, learnt.SIDE))
        assert learner.update([batch], Scheduler(recipe, plan_run(recipe, 100)), 0, 1, [False]).applied
    assert all(map(is_on_device, detector.state_dict().values()))
    np.testing.assert_allclose(found[1].scores, expected[1].scores, rtol=1e-3)
    if kind == "cuda":  # Each copy to MPS is waited for.
        # D-FINE matches on the host. An image waits four times in NMS, for three columns, and three times for a head.
        assert len(gpu.waits) == (2 if family.name == "dfine" else 1), gpu.waits
        assert len(predicting) <= len(pixels) * (7 + 3 * len(detector.heads)), predicting


def test_a_whole_run_on_mps_learns_what_the_cpu_does(tiny_scenes, tmp_path):
    expected = train_tiny(tiny_scenes, tmp_path / "cpu", model=Tiny(dropout=0), epochs=2)
    with StandIn("mps") as gpu:
        run = train_tiny(tiny_scenes, tmp_path / "mps", model=Tiny(dropout=0), epochs=2, device="mps")
        assert (
            foveal.evaluate(foveal.load(run, network=Tiny(), device="mps"), tiny_scenes)["bbox"] == run.metrics["bbox"]
        )
    assert gpu.waits
    losses = [[line["loss"] for line in lines(own.path, "update")] for own in (run, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_hub_model_is_tuned_on_mps(tiny_scenes, tmp_path, run):
    save_tiny("detr", tmp_path / "detr")
    with StandIn("mps"):
        trained = foveal.train(
            tiny_scenes, out=run, model=str(tmp_path / "detr"), size=64, epochs=1, workers=0, device="mps"
        )
    assert lines(run, "update") and trained.metrics["bbox"]["AP"] is not None


def test_a_tracker_trains_and_tracks_on_mps(tmp_path, run, monkeypatch):
    monkeypatch.setattr(comparison, "_FITTING_FRAMES", 4)
    write_swapping_squares(clips := tmp_path / "clips", ["train/a", "val/b"], frames=6)
    options = {"backbone": "test_resnet", "weights": "none", "size": 64, "epochs": 3, "workers": 0, "device": "mps"}
    with StandIn("mps"):
        trained = foveal.train(clips, out=run, task="track", set={"clip.length": 4}, **options)
    assert {"learned", "bytetrack"} <= trained.metrics["trackers"].keys()
