import json
import multiprocessing
import os
import shutil
import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

import foveal
from foveal.engine.folder import RunFolder
from foveal.engine.loop import Interrupted
from foveal.engine.task import Evaluation
from foveal.models.catalogue import FAMILIES
from foveal.training import detection
from tests.engine.processes import PATIENCE, alone
from tests.engine.runs import (
    After,
    Killed,
    assert_same_run,
    die,
    differing,
    files,
    lines,
    progress,
    section,
    state,
    terminate,
)
from tests.slow import slow_except
from tests.tiny import STAGES, Tiny, resume_tiny, train_tiny

SMALLEST = [f"{family.name}-{family.sizes[0]}" for family in FAMILIES]


def kill_at(step, data, run, **options):
    with pytest.raises(Killed):
        train_tiny(data, run, hooks=[After(step, die)], **options)


def stop_at(step, data, run, **options):
    with pytest.raises(Interrupted):
        train_tiny(data, run, hooks=[After(step - 1, terminate)], **options)


@pytest.fixture
def falling_scores(monkeypatch):
    """The first evaluation that is ever made is the best."""
    evaluate, calls = detection.DetectionTask.evaluate, count(1)
    monkeypatch.setattr(
        detection.DetectionTask,
        "evaluate",
        lambda *arguments: Evaluation(1 / next(calls), evaluate(*arguments).metrics),
    )


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("model", slow_except(SMALLEST, "quick-owlvit", "yolov8-n"))
def test_every_family_resumes_to_the_bit(model, tiny_scenes, run, tmp_path):
    options = {"model": model, "weights": "none", "size": 64, "batch": 8, "epochs": 4}
    if model.startswith("quick"):
        options["set"] = {"stages": STAGES, "evaluate_every": 4, "augment.copy_paste.probability": 0.5}
    machine = {"device": "cpu", "workers": 0}
    whole = foveal.train(tiny_scenes, out=tmp_path / "whole", **options, **machine)
    with pytest.raises(Interrupted):
        foveal.train(tiny_scenes, out=run, hooks=[After(2, terminate)], **options, **machine)
    assert progress(run).step == 3
    with pytest.raises(Killed):
        foveal.train(resume=run, hooks=[After(7, die)], **machine)
    foveal.train(resume=run, **machine)
    updates = lines(run, "update")
    assert len({line["stage"] for line in updates}) > 1
    assert not any(line["skipped"] for line in updates)
    assert_same_run(run, whole.path)
    shutil.rmtree(tmp_path)


def test_a_kill_after_each_step_loses_nothing(tiny_scenes, run, unbroken, saving_every_step):
    kill_at(2, tiny_scenes, run)
    for step in range(3, 17):
        with pytest.raises(Killed):
            resume_tiny(run, hooks=[After(step, die)])
        assert progress(run).step == step - 1
    resume_tiny(run)
    assert_same_run(run, unbroken)
    assert [line["step"] for line in lines(run, "update")] == list(range(1, 17))
    assert [line["step"] for line in lines(run, "evaluation")] == [4, 8, 12, 16]


def test_a_kill_during_each_write_loses_nothing(tiny_scenes, tmp_path, monkeypatch):
    stages = [STAGES[0], STAGES[1] | {"start_from": "best", "keep_before": True}]
    options = {"set": {"stages": stages}, "batch": 16, "epochs": 4, "save_every": 2}
    whole, replace = train_tiny(tiny_scenes, tmp_path / "whole", **options).path, Path.replace
    for doomed in count():
        run, writes = tmp_path / str(doomed), count()
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(
                Path, "replace", lambda *paths, w=writes, n=doomed: die() if next(w) == n else replace(*paths)
            )
            train_tiny(tiny_scenes, run, **options)
            break
        if (run / "config.yaml").exists():
            resume_tiny(run)
        else:
            train_tiny(tiny_scenes, run, **options)
        assert_same_run(run, whole)
    assert doomed > 20


def _train_until_sigkill(data, run):
    def note_workers_and_die():
        (run.parent / "workers.json").write_text(json.dumps([child.pid for child in psutil.Process().children()]))
        os.kill(os.getpid(), signal.SIGKILL)

    train_tiny(data, run, workers=2, hooks=[After(10, note_workers_and_die)])


def _is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        for _ in range(10 * PATIENCE):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                break
            with suppress(psutil.TimeoutExpired):
                psutil.Process(pid).wait(0.1)
        else:
            return False
    return True


def test_sigkill_frees_the_lock_and_the_workers_whose_number_changes_nothing(tiny_scenes, run, tmp_path):
    assert alone(_train_until_sigkill, tiny_scenes, run).status == -signal.SIGKILL
    workers = json.loads((tmp_path / "workers.json").read_text())
    assert len(workers) == 2
    assert all(map(_is_gone, workers))
    (run / "state" / ".123.partial").write_bytes(b"half a save")
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"event": "upd')
    alone(resume_tiny, run)
    alone(train_tiny, tiny_scenes, tmp_path / "whole")
    assert_same_run(run, tmp_path / "whole")


def _train_with_a_spawned_worker(data, run, workers):
    multiprocessing.set_start_method("spawn", force=True)
    train_tiny(data, run, workers=workers, epochs=1, set={"stages": [STAGES[1]]})


def test_workers_may_be_spawned_as_on_windows_and_macos(tiny_scenes, tmp_path):
    for workers in (0, 1):
        assert alone(_train_with_a_spawned_worker, tiny_scenes, tmp_path / str(workers), workers).result is None
    assert_same_run(tmp_path / "1", tmp_path / "0")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_mid_epoch_even_if_the_workers_get_it_too(number, tiny_scenes, run, unbroken):
    before = set(psutil.Process().children())

    def signal_all():
        for process in [*set(psutil.Process().children()) - before, psutil.Process()]:
            process.send_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(Interrupted, match=r"step 11, .* foveal train --resume"):
        train_tiny(tiny_scenes, run, workers=1, hooks=[After(10, signal_all)])
    assert signal.getsignal(number) is handler
    assert progress(run).step == 11
    resume_tiny(run)
    assert_same_run(run, unbroken)


def test_a_second_ctrl_c_does_not_wait(tiny_scenes, run):
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tiny_scenes, run, hooks=[After(2, lambda: signal.raise_signal(signal.SIGINT))] * 2)
    assert progress(run).step == 0


def test_an_evaluation_that_a_signal_put_off_is_made_on_resuming(tiny_scenes, run, unbroken):
    stop_at(16, tiny_scenes, run)
    assert len(lines(run, "evaluation")) == 3
    resume_tiny(run)
    assert_same_run(run, unbroken)


def test_the_same_detector_can_be_passed_again(tiny_scenes, run, unbroken):
    detector = Tiny()
    stop_at(3, tiny_scenes, run, model=detector)
    resume_tiny(run, model=detector)
    assert_same_run(run, unbroken)


def test_accumulation_and_the_loss_scaler_resume_too(tiny_scenes, run, tmp_path):
    options = {"set": {"precision": "fp16", "optimizer.accumulate": 3, "optimizer.kind": "sgd"}}
    whole = train_tiny(tiny_scenes, tmp_path / "whole", **options).path
    with pytest.raises(Interrupted):
        train_tiny(tiny_scenes, run, hooks=[After(8, terminate)], **options)
    resume_tiny(run)
    assert_same_run(run, whole)
    assert [line["step"] for line in lines(run, "update")] == [3, 6, 8, 11, 14, 16]
    assert progress(run).updates == sum(not line["skipped"] for line in lines(run, "update")) > 0
    assert "scaler/scale" in state(run)


@pytest.mark.parametrize(("memory", "disk"), [(0, 1 << 30), (0, 0), (5000, 5000)], ids=["disk", "none", "mixed"])
def test_where_the_cache_keeps_a_view_changes_nothing(memory, disk, tiny_scenes, run, monkeypatch):
    monkeypatch.setattr(detection, "MEMORY_BYTES", memory)
    monkeypatch.setattr(detection, "DISK_BYTES", disk)
    options = {"epochs": 6, "batch": 8, "set": {"stages": [STAGES[0]]}}
    train_tiny(tiny_scenes, run, **options)
    monkeypatch.undo()
    assert_same_run(run, train_tiny(tiny_scenes, run.with_name("in-memory"), **options).path)


def test_the_best_score_is_remembered(tiny_scenes, run, falling_scores):
    kill_at(6, tiny_scenes, run)
    best = (run / "best.safetensors").read_bytes()
    result = resume_tiny(run)
    assert (run / "best.safetensors").read_bytes() == best != (run / "last.safetensors").read_bytes()
    assert progress(run).best.step == 4
    assert result.metrics["bbox"] == lines(run, "evaluation")[0]["bbox"]


def test_patience_is_remembered(tiny_scenes, run, falling_scores, capsys):
    kill_at(10, tiny_scenes, run, patience=2, set={"stages": [{"name": "main"}]})
    assert resume_tiny(run).steps == resume_tiny(run).steps == 12
    assert "has stopped early" in capsys.readouterr().err


def test_the_state_holds_both_sets_of_weights_and_the_model_files_the_average(tiny_scenes, run):
    train_tiny(tiny_scenes, run, epochs=12)
    live, average = (section(state(run), name) for name in ("model", "average"))
    assert live.keys() == Tiny().state_dict().keys()
    assert "classes.weight" in differing(live, average)
    assert differing(load_file(run / "last.safetensors"), average) == []


def test_a_stage_that_starts_from_the_best_gets_its_optimizer_too(tiny_scenes, run, falling_scores):
    changes = {"stages": [STAGES[0], STAGES[1] | {"start_from": "best"}]}
    kill_at(9, tiny_scenes, run, set=changes)
    resume_tiny(run)
    assert state(run)["optimizer/step/classes.weight"] == 4 + 8


def test_a_time_budget_counts_the_time_before_the_stop(tiny_scenes, run):
    with pytest.raises(Interrupted):
        train_tiny(tiny_scenes, run, epochs=None, time="10h", hooks=[After(1, terminate)])
    tensors, saved = RunFolder(run).load_checkpoint()
    saved.seconds += 10 * 3600
    RunFolder(run).save_checkpoint(tensors, saved)
    assert resume_tiny(run).steps == saved.step + 1
    assert progress(run).ending == "finished"


def test_a_finished_run_is_reported_and_left_alone(unbroken, run, capsys):
    shutil.copytree(unbroken, run)
    written = {name: (run / name).stat().st_mtime_ns for name in files(run)}
    assert resume_tiny(run).steps == 16
    assert "has finished" in capsys.readouterr().err
    assert {name: (run / name).stat().st_mtime_ns for name in files(run)} == written


def test_a_run_is_never_overwritten(tiny_scenes, unbroken, run):
    with pytest.raises(foveal.InputError, match="already holds a run"):
        train_tiny(tiny_scenes, unbroken)
    shutil.copytree(unbroken, run, ignore=shutil.ignore_patterns("config.yaml", "samples", "best.*"))
    (run / "last.safetensors").unlink()
    with pytest.raises(foveal.InputError, match="already holds other files"):
        train_tiny(tiny_scenes, run)


def test_a_second_trainer_is_kept_out(tiny_scenes, run, unbroken):
    refusals = []
    train_tiny(tiny_scenes, run, hooks=[After(5, lambda: refusals.append(alone(resume_tiny, run).result))])
    assert isinstance(refusals[0], foveal.InputError)
    assert "being trained by another process" in str(refusals[0])
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"epochs": 9}, "--epochs was 4, not 9"),
        ({"seed": 1}, "--seed was 0, not 1"),
        ({"patience": 3}, "--patience was left out, not 3"),
        ({"set": ["optimizer.rate=1"]}, "--set was"),
        ({"model": "auto"}, "not Foveal's own"),
        ({"model": Tiny(class_count=2)}, "classes.weight"),
    ],
)
def test_other_settings_are_refused_by_name(options, named, tiny_scenes, run):
    kill_at(1, tiny_scenes, run)
    with pytest.raises(foveal.InputError, match=named):
        resume_tiny(run, **options)


def test_an_edited_config_is_refused_by_field(tiny_scenes, run):
    kill_at(1, tiny_scenes, run)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("rate: 0.004", "rate: 0.5"))
    with pytest.raises(foveal.InputError, match=r"recipe\.optimizer\.rate was 0\.004, is now 0\.5"):
        resume_tiny(run)


@pytest.mark.parametrize("split", ["train", "val"])
def test_changed_labels_are_refused_by_split(split, own_scenes, run):
    kill_at(1, own_scenes, run)
    file = own_scenes / "annotations" / f"{split}.json"
    labels = json.loads(file.read_text())
    del labels["annotations"][0]
    file.write_text(json.dumps(labels))
    with pytest.raises(foveal.InputError, match=f"these differ: the {split} split's labels"):
        resume_tiny(run)


def test_the_run_and_its_data_may_move(own_scenes, run, unbroken):
    kill_at(6, own_scenes, run)
    moved = resume_tiny(run.rename(run.with_name("elsewhere")), data=own_scenes.rename(run.with_name("moved")))
    assert_same_run(moved.path, unbroken)


@pytest.mark.parametrize(
    ("damage", "said"), [(Path.unlink, "is missing"), (lambda file: os.truncate(file, 99), "damaged")]
)
def test_a_lost_state_is_named(damage, said, tiny_scenes, run):
    kill_at(6, tiny_scenes, run)
    damage(run / "state" / "last.safetensors")
    with pytest.raises(foveal.InputError, match=f"last.safetensors: .*{said}.*--weights"):
        resume_tiny(run)


class TestSelectiveResume:
    @pytest.fixture
    def branch(self, tiny_scenes, run):
        stop_at(10, tiny_scenes, run)
        source = {name: (run / name).read_bytes() for name in files(run)}
        yield lambda *fresh, **options: resume_tiny(run, fresh=fresh, out=run.with_name("new"), **options).path
        assert {name: (run / name).read_bytes() for name in files(run)} == source

    @staticmethod
    def rates(run):
        return [line["rates"]["weight"] for line in lines(run, "update")]

    def test_nothing_fresh_is_an_exact_copy(self, branch, unbroken):
        new = branch()
        assert differing(state(new), state(unbroken)) == []
        assert lines(new, "update") == lines(unbroken, "update")[10:]
        assert differing(*(load_file(folder / "best.safetensors") for folder in (new, unbroken))) == []

    def test_optimizer(self, branch, unbroken):
        new = branch("optimizer")
        assert state(new)["optimizer/step/classes.weight"] == 6
        assert self.rates(new) == self.rates(unbroken)[10:]
        assert lines(new)[0]["loss"] == lines(unbroken, "update")[10]["loss"]

    def test_schedule(self, branch, unbroken):
        new = branch("schedule")
        assert state(new)["optimizer/step/classes.weight"] == 16
        assert lines(new)[0]["step"] == 11
        assert self.rates(new)[::3] == pytest.approx(self.rates(unbroken)[::8])

    def test_counters(self, branch, unbroken):
        new = branch("counters")
        assert state(new)["optimizer/step/classes.weight"] == 10 + 16
        assert (lines(new)[0]["step"], lines(new)[0]["stage"]) == (1, "frozen")
        assert self.rates(new)[::8] == pytest.approx(self.rates(unbroken)[10::3])

    def test_all_three_keep_only_the_weights(self, branch, run, unbroken):
        new = run.with_name("new")
        with pytest.raises(Killed):
            branch("optimizer", "schedule", "counters", hooks=[After(1, die)])
        assert differing(section(state(new), "model"), section(state(run), "model")) == []
        assert (progress(new).best, section(state(new), "optimizer")) == (None, {})
        resume_tiny(new)
        assert self.rates(new) == self.rates(unbroken)

    def test_refusals(self, unbroken, run):
        for options, said in [
            ({"fresh": ["optimiser"], "out": run}, "Did you mean 'optimizer'"),
            ({"fresh": ["optimizer"]}, "--out NEW"),
            ({"fresh": ["optimizer"], "out": unbroken}, "already holds a run"),
            ({"fresh": ["schedule"], "out": run}, "no steps left"),
        ]:
            with pytest.raises(foveal.InputError, match=said):
                resume_tiny(unbroken, **options)
        assert not run.exists()
