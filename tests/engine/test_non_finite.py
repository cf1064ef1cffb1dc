import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file

import foveal
from foveal.engine.loop import MAX_SKIPPED_IN_A_ROW
from foveal.models.catalogue import FAMILIES
from tests.engine.runs import After, Killed, Poisoned, die, differing, lines, progress, section, state
from tests.tiny import Tiny, resume_tiny, train_tiny


class States(foveal.Hook):
    """Under `saving_every_step`, the state after each step but the last."""

    def __init__(self, run):
        self.run, self.after = run, {}

    def on_update(self, update):
        self.after[update.step - 1] = state(self.run)


@pytest.mark.parametrize(
    ("where", "cause"), [("loss", "the loss is not finite"), ("gradient", "the gradients are not")]
)
def test_a_skipped_step_changes_nothing(where, cause, tiny_scenes, run, saving_every_step, capsys):
    states = States(run)
    train_tiny(tiny_scenes, run, model=Poisoned({9, 13}, where), hooks=[states])
    assert differing(states.after[9], states.after[10]) == []
    changed = differing(states.after[10], states.after[11])
    assert {"model/tower.1.1.running_mean", "average/classes.weight", "optimizer/exp_avg/reach.bias"} <= set(changed)
    assert [line["step"] for line in lines(run, "update") if line["skipped"]] == [10, 14]
    assert (progress(run).updates, progress(run).skipped) == (14, 2)
    assert all(tensor.isfinite().all() for tensor in state(run).values())
    said = capsys.readouterr().err
    assert said.count(cause) == 1
    assert "2 updates had values that were not finite" in said


def test_the_first_incident_can_be_replayed(tiny_scenes, run, saving_every_step):
    states, clean = States(run), run.with_name("clean")
    train_tiny(tiny_scenes, run, model=Poisoned({9, 13}), hooks=[states])
    incident = json.loads((run / "non-finite" / "step.json").read_text())
    assert (incident["step"], incident["losses"]["class"]) == (9, "nan")
    assert len(set(incident["files"])) == 4
    assert set(incident["files"]) <= set(map(str, (tiny_scenes / "images" / "train").iterdir()))
    assert differing(load_file(run / "non-finite" / "weights.safetensors"), section(states.after[9], "model")) == []

    class Watched(Tiny):
        def losses(self, outputs, targets):
            seen.append((self.pixels, targets.boxes))
            return super().losses(outputs, targets)

        def normalise(self, pixels):
            self.pixels = pixels
            return super().normalise(pixels)

    seen = []
    train_tiny(tiny_scenes, clean, model=Watched())
    batch = load_file(run / "non-finite" / "batch.safetensors")
    assert torch.equal(batch["0/pixels"], seen[9][0])
    assert torch.equal(batch["0/boxes"], seen[9][1])


def test_one_bad_batch_skips_its_whole_window(tiny_scenes, run):
    train_tiny(tiny_scenes, run, model=Poisoned({2}), set={"optimizer.accumulate": 2})
    assert [line["step"] for line in lines(run, "update") if line["skipped"]] == [4]
    assert len(json.loads((run / "non-finite" / "step.json").read_text())["files"]) == 8


def test_a_streak_stops_the_run_even_across_a_resume(tiny_scenes, run, saving_every_step):
    states, options = States(run), {"set": {"stages": [{"name": "only"}]}}
    with pytest.raises(Killed):
        train_tiny(tiny_scenes, run, model=Poisoned(range(4, 99)), hooks=[states, After(8, die)], **options)
    with pytest.raises(
        foveal.FovealError, match=r"10 updates in a row .* step 14: the loss .* class.*lower learning rate"
    ):
        resume_tiny(run, model=Poisoned(range(99)))
    assert differing(state(run), states.after[4]) == []
    assert differing(load_file(run / "last.safetensors"), section(states.after[4], "average")) == []


def test_skips_that_are_not_in_a_row_do_not_stop_it(tiny_scenes, run):
    train_tiny(tiny_scenes, run, model=Poisoned(set(range(1, 16)) - {MAX_SKIPPED_IN_A_ROW}))
    assert (progress(run).ending, progress(run).skipped) == ("finished", 14)


def test_the_scalers_routine_overflows_are_not_reported(tiny_scenes, run, capsys):
    train_tiny(tiny_scenes, run, model=Poisoned({0, 1}, "gradient"), set={"precision": "fp16"})
    skips = sum(line["skipped"] for line in lines(run, "update"))
    assert 2 <= skips < 16
    assert state(run)["scaler/scale"] == 2.0 ** (16 - skips)
    assert not (run / "non-finite").exists()
    assert "not finite" not in capsys.readouterr().err


def test_a_gradient_that_no_scale_can_mend_is_reported(tiny_scenes, run):
    with pytest.raises(foveal.FovealError, match="the gradients are not finite"):
        train_tiny(tiny_scenes, run, model=Poisoned(range(99), "gradient"), epochs=8, set={"precision": "fp16"})


def test_an_infinite_constant_is_no_fault(tiny_scenes, run):
    masked = Tiny()
    masked.register_buffer("mask", torch.tensor([0, -math.inf]))
    train_tiny(tiny_scenes, run, model=masked)
    assert progress(run).skipped == 0
    assert load_file(run / "best.safetensors")["mask"].tolist() == [0, -math.inf]


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_losses_are_outside_mixed_precision(precision, dtype, tiny_scenes, run):
    class Watched(Tiny):
        def outputs(self, features, size, targets=None):
            if self.training:
                seen.add(("network", self.reach(features[0]).dtype))
            return super().outputs(features, size, targets)

        def losses(self, outputs, targets):
            seen.add(("losses", (outputs[1] @ outputs[1].mT).dtype))
            return super().losses(outputs, targets)

    seen = set()
    train_tiny(tiny_scenes, run, model=Watched(), epochs=1, set={"precision": precision})
    assert seen == {("network", dtype), ("losses", torch.float32)}


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family.name}-{family.sizes[0]}")
def test_every_family_lets_nan_reach_the_loop(family, tiny_scenes, run, monkeypatch):
    """An assigner or a matcher must not raise on it."""
    normalise = foveal.Detector.normalise
    monkeypatch.setattr(
        foveal.Detector, "normalise", lambda self, pixels: normalise(self, pixels) * (math.nan if self.training else 1)
    )
    options = {"weights": "none", "size": 64, "batch": 4, "epochs": 1, "val": "none", "device": "cpu", "workers": 0}
    with pytest.raises(Killed):
        foveal.train(tiny_scenes, out=run, model=f"{family.name}-{family.sizes[0]}", hooks=[After(2, die)], **options)
    assert [line["skipped"] for line in lines(run)] == [True, True]
    assert all(tensor.isfinite().all() for tensor in load_file(run / "non-finite" / "weights.safetensors").values())
    shutil.rmtree(run)
