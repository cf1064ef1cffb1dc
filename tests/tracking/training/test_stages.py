"""The three stages of a tracker's run, on the one loop."""

import pytest
import torch

import foveal
from foveal.engine.loop import Interrupted
from foveal.engine.optimizer import RoleOptimizer
from foveal.tracking.training import batches, comparison, tasks
from foveal.training import cache
from foveal.training.detection import DetectionTask
from tests.engine.processes import on_ranks
from tests.engine.runs import After, Cramped, Killed, assert_same_run, die, differing, lines, section, state, terminate
from tests.scenes import write_clips
from tests.tiny import Tiny

CLIP = {"length": 4, "decodings": 2, "gradient_frames": 2, "checkpoint": 1}
STAGES = [
    {"name": "detector"},
    {"name": "decoder", "frozen": ["detector"], "views": 2, "clip": CLIP, "keep_before": True},
    {"name": "joint", "batch": 2, "clip": CLIP | {"length": 6}, "keep_before": True, "augment": {"mosaic": 0.5}},
]
MACHINE = {"device": "cpu", "workers": 0}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    write_clips(folder := tmp_path_factory.mktemp("clips"), {"train": 2, "val": 1}, size=64, frames=8)
    return folder


def hurry(patch=setattr):
    patch(batches, "_LEAST_OVERLAP", 0.05)
    patch(comparison, "_CHOICES", {"bytetrack": {"patience": (2.0,)}, "learned": {"least_chance": (0.05,)}})


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    hurry(monkeypatch.setattr)


def train(data, out, **options):
    """Four steps in each stage."""
    changes = {"stages": STAGES, "precision": "fp32"} | options.pop("set", {})
    defaults = {"task": "track", "model": Tiny(1), "epochs": 3, "batch": 4, "size": 64, **MACHINE}
    return foveal.train(data, out=out, set=changes, **defaults | options)


def test_each_stage_trains_its_own_part(clips, run):
    train(clips, run)
    updates = {line["stage"]: line for line in lines(run, "update")}
    assert {name: (set(line["losses"]), set(line["gradient_norms"])) for name, line in updates.items()} == {
        "detector": ({"class", "box"}, {"detector"}),
        "decoder": ({"identity"}, {"tracker"}),
        "joint": ({"class", "box", "identity"}, {"detector", "tracker"}),
    }
    assert all(norm > 0 for line in updates.values() for norm in line["gradient_norms"].values())
    assert [set(line["trackers"]) - {"winner"} for line in lines(run, "evaluation")] == [
        {"bytetrack"},
        *[{"bytetrack", "learned"}] * 2,
    ]
    with pytest.raises(foveal.InputError, match="no learned tracker"):
        foveal.load_tracker(foveal.load(run / "before-decoder.safetensors", network=Tiny(1)), tracker="learned")


def test_a_frozen_detector_keeps_its_weights_and_its_statistics(clips, run):
    model, kept = Tiny(1), []
    keep = [
        After(step, lambda: kept.append({n: t.clone() for n, t in model.state_dict().items()})) for step in (4, 8, 12)
    ]
    train(clips, run, model=model, hooks=keep)
    assert {name.partition(".")[0] for name in differing(*kept[:2])} == {"tracker"}
    assert any(name.startswith("backbone") for name in differing(*kept[1:]))
    assert not any("running_" in name for name in differing(*kept[1:]))


def test_the_detector_and_the_tracker_are_clipped_apart(clips, run, monkeypatch):
    model, norms, schedule = Tiny(1), [], RoleOptimizer.schedule

    def noting(optimizer, *arguments):
        def note(*_):
            for is_tracker in (False, True):
                own = [p.grad for n, p in model.named_parameters() if n.startswith("tracker") == is_tracker]
                norms.append(torch.nn.utils.get_total_norm([grad for grad in own if grad is not None]).item())

        optimizer.inner.register_step_pre_hook(note)
        return schedule(optimizer, *arguments)

    monkeypatch.setattr(RoleOptimizer, "schedule", noting)
    train(clips, run, model=model, set={"optimizer.clip": 1e-3})
    assert norms[-2:] == pytest.approx([1e-3, 1e-3], rel=1e-2)


def test_it_resumes_to_the_bit_in_every_stage_with_other_workers_and_no_cache(clips, run, tmp_path, monkeypatch):
    whole = train(clips, tmp_path / "whole").path
    with pytest.raises(Interrupted):
        train(clips, run, hooks=[After(1, terminate)])
    monkeypatch.setattr(DetectionTask, "new_cache", lambda _: cache.TensorCache(run, 2000, 2000))
    for step, action, error, workers in (
        (5, terminate, Interrupted, 1),
        (7, die, Killed, 0),
        (9, terminate, Interrupted, 0),
    ):
        with pytest.raises(error):
            foveal.train(resume=run, model=Tiny(1), hooks=[After(step, action)], device="cpu", workers=workers)
    foveal.train(resume=run, model=Tiny(1), device="cpu", workers=1)
    assert_same_run(run, whole)


def test_a_batch_that_was_split_for_memory_is_never_cut_finer_than_its_clips(clips, run):
    stages = [STAGES[0], STAGES[2] | {"batch": 1}]
    assert train(clips, run, model=Cramped(1, class_count=1), set={"stages": stages}).steps == 12


def test_patience_waits_for_the_tracker(clips, run):
    train(clips, run, epochs=9, patience=1, set={"optimizer.rate": 1e-9})
    assert "decoder" in {line["stage"] for line in lines(run, "update")}


def _train_on_rank(data, run):
    hurry()
    model = Tiny(1, dropout=0)
    changes = {"stages": [stage | {"frozen": [*stage.get("frozen", []), "norms"]} for stage in STAGES]}
    metrics = train(data, run, model=model, set=changes | {"optimizer.kind": "sgd"}).metrics
    return metrics, {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.slow
def test_two_ranks_match_one_process_across_the_stages(clips, run, tmp_path):
    first, second = on_ranks(2, _train_on_rank, clips, run)
    assert first == second
    _train_on_rank(clips, tmp_path / "single")
    for ours, theirs in zip(lines(run, "update"), lines(tmp_path / "single", "update"), strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=1e-3)
    single = section(state(tmp_path / "single"), "model")
    torch.testing.assert_close(section(state(run), "model"), single, atol=1e-5, rtol=0)


def test_stills_become_clips_but_cannot_score_a_tracker(tiny_scenes, run):
    with pytest.raises(foveal.InputError, match="no tracks to score a tracker on"):
        train(tiny_scenes, run, model=Tiny())
    train(tiny_scenes, run, model=Tiny(), val="none")
    assert min(line["losses"]["identity"] for line in lines(run, "update")[4:]) > 0


def test_a_sampled_validation_fits_settings_on_fewer_frames_too(clips, run, monkeypatch):
    fitted, compare = [], tasks.compare
    monkeypatch.setattr(tasks, "compare", lambda *given: fitted.append(given[2]) or compare(*given))
    monkeypatch.setattr(DetectionTask, "sample_validation", lambda task, share: 0.5)
    train(clips, run)
    assert len(fitted[-1].split) == 8  # Of 16.
