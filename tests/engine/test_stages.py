"""What a stage changes, seen from inside the model and from the run's files."""

import json

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch import nn

import foveal
from foveal.engine.task import Evaluation
from foveal.training.detection import DetectionTask
from tests.tiny import Tiny, train_tiny

NOISE = 0.05


def lines(run, event):
    return [line for line in map(json.loads, (run.path / "metrics.jsonl").open()) if line["event"] == event]


def same(first, second):
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items() if tensor.is_floating_point())


@pytest.fixture
def scripted(monkeypatch):
    """Gives evaluations the scores that a test lists, in order."""
    scores, evaluate = [], DetectionTask.evaluate
    monkeypatch.setattr(DetectionTask, "evaluate", lambda *a: Evaluation(scores.pop(0), evaluate(*a).metrics, NOISE))
    return scores


class Watched(Tiny):
    def __init__(self):
        super().__init__()
        self.greys = []

    def forward(self, images, targets=None):
        if targets is not None:
            self.greys.append(float((images * 255 == 114).all(dim=1).float().mean()))
        return super().forward(images, targets)


def test_workers_switch_augmentations_at_the_very_step(tiny_scenes, tmp_path):
    shrunk = {"mosaic": 1, "affine": {"scale": [0.2, 0.3]}}
    model, stages = Watched(), [{"name": "main", "augment": shrunk}, {"name": "final", "share": 0.5}]
    train_tiny(tiny_scenes, tmp_path, model=model, workers=2, set={"stages": stages})
    assert [grey > 0.5 for grey in model.greys] == [True] * 8 + [False] * 8
    assert {"main-1", "final-1", "val-labels", "val-predictions"} <= {file.stem for file in tmp_path.glob("samples/*")}


def test_yolox_adds_l1_and_keeps_the_model_from_before_its_final_stage(tiny_scenes, tmp_path):
    options = {"model": "yolox-nano", "size": 64, "batch": 8, "set": {"precision": "fp32", "augment.min_box": 1}}
    run = foveal.train(tiny_scenes, out=tmp_path, epochs=4, val="none", save_every=3, **options)
    updates = lines(run, "update")
    assert ["l1" in update["losses"] for update in updates] == [False] * 6 + [True] * 2
    assert all(update["loss"] == pytest.approx(sum(update["losses"].values())) for update in updates)
    assert set(updates[0]["rates"]) == {"weight", "bias", "norm"}
    assert same(load_file(tmp_path / "before-final.safetensors"), load_file(tmp_path / "epoch-0003.safetensors"))
    assert not same(load_file(tmp_path / "before-final.safetensors"), load_file(run.model))
    assert (run.metrics, lines(run, "evaluation")) == ({}, [])


def test_a_loss_term_that_the_model_lacks_is_reported_and_left_out(tiny_scenes, tmp_path, capsys):
    run = foveal.train(tiny_scenes, out=tmp_path, model=Tiny(), recipe="yolox", epochs=4, batch=4)
    assert "Stage final leaves out the loss l1" in capsys.readouterr().err
    assert set(lines(run, "update")[-1]["losses"]) == {"class", "box"}


def test_evaluation_follows_round_epochs_then_every_epoch(tiny_scenes, tmp_path):
    changes = {"stages.final.max_epochs": 3}
    run = foveal.train(tiny_scenes, out=tmp_path, model=Tiny(), recipe="yolov8", epochs=50, batch=16, set=changes)
    assert [line["epoch"] for line in lines(run, "evaluation")] == [10, 20, 30, 40, 47, 48, 49, 50]


@pytest.mark.parametrize(
    ("scores", "best"),
    [([0.1, 0.3, 0.2, 0.2], 2), ([0.1, 0.3, 0.2, 0.27], 4), ([0.3, 0.26, 0.22, 0.18], 2), ([0.0] * 4, 4)],
)
def test_an_earlier_model_is_best_only_by_more_than_the_noise(tiny_scenes, tmp_path, scripted, scores, best):
    scripted += scores
    run = train_tiny(tiny_scenes, tmp_path, save_every=1)
    assert same(load_file(run.model), load_file(tmp_path / f"epoch-{best:04d}.safetensors"))
    assert same(load_file(tmp_path / "last.safetensors"), load_file(tmp_path / "epoch-0004.safetensors"))


def test_patience_ends_each_stage_and_with_the_last_the_run(tiny_scenes, tmp_path, scripted, capsys):
    scripted += [0.1, 0.3, 0.3, 0.2, 0.2, 0.4, 0.4, 0.4]
    run = train_tiny(tiny_scenes, tmp_path, epochs=40, patience=2, set={"evaluate_every": 1})
    assert [update["stage"] for update in lines(run, "update")] == ["frozen"] * 16 + ["whole"] * 16
    said = capsys.readouterr().err
    assert "Stage frozen ends early" in said
    assert "Training stopped early" in said


@pytest.mark.parametrize("val", [None, "none"])
def test_every_model_file_has_a_fitted_threshold(tiny_scenes, tmp_path, val):
    stages = [{"name": "main"}, {"name": "final", "share": 0.5, "keep_before": True}]
    train_tiny(tiny_scenes, tmp_path, epochs=30, save_every=7, val=val, set={"stages": stages})
    files = sorted(tmp_path.glob("*.safetensors"))
    assert len(files) == 7
    for file in files:
        model = foveal.load(file, network=Tiny(), device="cpu")
        fitted = foveal.evaluate(model, tiny_scenes, split="train" if val else "val")["operating_point"]["best_score"]
        assert model.card.threshold == pytest.approx(fitted)


def test_a_stage_starts_from_the_best_state_without_rewinding_the_step(tiny_scenes, tmp_path, scripted):
    scripted += [0.5, 0.1, 0.2, 0.0]
    still = {
        "name": "final",
        "share": 0.25,
        "start_from": "best",
        "frozen": ["norms"],
        "schedule": {"peak": 0, "floor": 0},
    }
    run = train_tiny(tiny_scenes, tmp_path, save_every=1, set={"stages": [{"name": "main"}, still], "ema": None})
    assert [update["step"] for update in lines(run, "update")] == list(range(1, 17))
    last = load_file(tmp_path / "last.safetensors")
    assert same(last, load_file(tmp_path / "epoch-0001.safetensors"))
    assert not same(last, load_file(tmp_path / "epoch-0003.safetensors"))


def test_a_frozen_backbone_stays_as_it_was_until_it_is_unfrozen(tiny_scenes, tmp_path):
    train_tiny(tiny_scenes, tmp_path, save_every=2)
    start = {f"backbone.{name}": tensor for name, tensor in Tiny().backbone.state_dict().items()}
    assert same(start, load_file(tmp_path / "epoch-0002.safetensors"))
    assert not same(start, load_file(tmp_path / "epoch-0004.safetensors"))


class Gained(Tiny):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def outputs(self, features, size, targets=None):
        return super().outputs([features[0] * self.gain], size, targets)


@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
def test_every_parameter_trains_whatever_its_name(tiny_scenes, tmp_path, kind):
    model = Gained()
    train_tiny(tiny_scenes, tmp_path, model=model, set={"optimizer.kind": kind, "optimizer.weight_decay": 0})
    assert not any(map(torch.equal, model.parameters(), Gained().parameters()))


def test_a_recipe_file_changes_what_it_names_and_a_config_repeats_a_run(tiny_scenes, tmp_path):
    (tmp_path / "mine.yaml").write_text("name: rtmdet\nepochs: 2\nbatch: 8\nsize: 64\noptimizer: {rate: 1e-2}\n")
    first = foveal.train(tiny_scenes, out=tmp_path / "a", model="yolov8-n", recipe=tmp_path / "mine.yaml", seed=3)
    recipe = yaml.safe_load((first.path / "config.yaml").read_text())["recipe"]
    assert (recipe["optimizer"]["rate"], recipe["optimizer"]["clip"], first.steps) == (0.01, 35, 4)
    again = foveal.train(tiny_scenes, out=tmp_path / "b", recipe=first.path / "config.yaml")
    assert same(load_file(first.model), load_file(again.model))


def test_summing_over_images_scales_the_gradient_but_not_the_logged_losses(tiny_scenes, tmp_path):
    mean, summed = (
        lines(
            train_tiny(
                tiny_scenes, tmp_path / str(on), set={"optimizer.sum_over_images": on, "optimizer.accumulate": 2}
            ),
            "update",
        )[0]
        for on in (False, True)
    )
    assert (summed["loss"], summed["losses"]) == (mean["loss"], mean["losses"])
    assert summed["gradient_norm"] == pytest.approx(8 * mean["gradient_norm"])
