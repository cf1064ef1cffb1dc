"""Real gloo processes, on loopback."""

import json
import os
import signal
import sys
from functools import partial

import psutil
import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import foveal
from foveal.engine import heartbeat
from foveal.engine.loop import Interrupted
from foveal.inference import runner
from foveal.labels.dataset import Split
from foveal.labels.scenes import write_scenes
from foveal.training.detection import DetectionTask
from tests.engine.processes import Agent, alone, on_ranks, rank
from tests.engine.runs import After, Cramped, Poisoned, assert_same_run, lines, progress, section, state, terminate
from tests.tiny import STAGES, Tiny, resume_tiny, train_tiny

# With frozen statistics and no dropout, how a batch is shared out changes nothing but the rounding.
SHAREABLE = {
    "stages": [STAGES[0] | {"frozen": ["backbone", "norms"]}, STAGES[1] | {"frozen": ["norms"]}],
    "optimizer.kind": "sgd",
}
TRIAL_PASSES = 2
"""At the start of each stage, several ranks try a batch alone and then together."""


def assert_close_runs(run, single):
    for name in ("model", "average"):
        torch.testing.assert_close(section(state(run), name), section(state(single), name), atol=1e-5, rtol=0)
    for ours, theirs in zip(lines(run, "update"), lines(single, "update"), strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=1e-5, abs=1e-5)


def weights(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


class OnPass(Tiny):
    """Does something on one rank, before its n-th training pass. Hooks could do so only on rank 0."""

    def __init__(self, victim, number, action):
        super().__init__()
        self.victim, self.left, self.action = victim, number, action

    def losses(self, outputs, targets):
        if rank() == self.victim and self.left == 0:
            self.action()
        self.left -= 1
        return super().losses(outputs, targets)


def _train_dense(data, run):
    changes = {"precision": "fp32", "frozen": ["norms"], "optimizer.clip": 1, "optimizer.scaled": []}
    options = {"weights": "none", "size": 64, "batch": 8, "epochs": 2, "device": "cpu", "workers": 0}
    foveal.train(data, out=run, model="yolox-nano", set=changes, **options)


@pytest.mark.slow
def test_two_ranks_match_one_process_on_a_dense_family(tiny_scenes, run, tmp_path):
    on_ranks(2, _train_dense, tiny_scenes, run)
    _train_dense(tiny_scenes, tmp_path / "single")
    assert_close_runs(run, tmp_path / "single")
    assert not any(line["skipped"] for line in lines(run, "update"))
    assert max(tensor.abs().max() for tensor in section(state(run), "optimizer").values()) > 0.01


def _train_shareable(data, run, options):
    runner._CPU_BATCH_PIXELS = 3 * 64 * 64
    syncs, read, image = [], [], Split.image

    def build_with_hook(network, *arguments, **keywords):
        build(network, *arguments, **keywords)
        network.register_comm_hook(None, lambda group, bucket: syncs.append(1) or allreduce_hook(group, bucket))

    build, DistributedDataParallel.__init__ = DistributedDataParallel.__init__, build_with_hook
    evaluate = DetectionTask.evaluate

    def noting_images(task, model):
        Split.image = lambda split, index: read.append(index) or image(split, index)
        evaluation = evaluate(task, model)
        Split.image = image
        return evaluation

    DetectionTask.evaluate = noting_images
    result = train_tiny(data, run, model=Tiny(dropout=0), **options)
    return {"syncs": len(syncs), "read": read, "metrics": result.metrics}


def _score(data, run):
    runner._CPU_BATCH_PIXELS = 3 * 64 * 64
    return foveal.evaluate(foveal.load(run, network=Tiny(), device="cpu"), data)


def test_uneven_shards_accumulation_and_sharded_scores_match_one_process(tiny_scenes, run, tmp_path):
    options = {"batch": 5, "set": SHAREABLE | {"optimizer.accumulate": 4}}
    first, second = on_ranks(2, _train_shareable, tiny_scenes, run, options)
    single = alone(_train_shareable, tiny_scenes, tmp_path / "single", options).result
    assert_close_runs(run, tmp_path / "single")
    assert [line["step"] for line in lines(run, "update")] == [4, 6, 10, 12]
    assert first["syncs"] == second["syncs"] == 4 + len(STAGES)
    assert sorted(first["read"] + second["read"]) == sorted(single["read"])
    assert set(second["read"]) == {3, 4, 5}
    assert first["metrics"] == second["metrics"]
    assert first["metrics"]["bbox"]["AP"] == pytest.approx(single["metrics"]["bbox"]["AP"], abs=1e-6)
    unsharded = alone(_score, tiny_scenes, run).result
    assert first["metrics"] == unsharded
    assert first["metrics"]["bbox"]["AP"] > 0


def _train_poisoned_and_watch_writes(data, run):
    written = []

    def watch(event, arguments):
        writes = event in ("os.rename", "os.mkdir", "os.remove", "os.truncate")
        if (writes or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))) and str(run) in str(arguments[0]):
            written.append(str(arguments[0]))

    sys.addaudithook(watch)
    model = Poisoned({2 * TRIAL_PASSES + 10} if rank() == 1 else ())
    train_tiny(data, run, model=model, save_every=1, set={"stages": [STAGES[0], STAGES[1] | {"keep_before": True}]})
    return weights(model), written


def test_both_ranks_skip_a_nan_on_one_and_unfreeze_the_backbone_and_only_one_writes(tiny_scenes, run):
    (first, written), (second, not_written) = on_ranks(2, _train_poisoned_and_watch_writes, tiny_scenes, run)
    assert first == second
    assert all(tensor.isfinite().all() for tensor in state(run).values())
    assert [line["step"] for line in lines(run, "update") if line["skipped"]] == [11]
    assert len(json.loads((run / "non-finite" / "step.json").read_text())["files"]) == 4
    assert written
    assert not not_written

    before = Tiny()
    foveal.load(run / "before-whole.safetensors", network=before, device="cpu")
    assert weights(before.backbone) == weights(Tiny().backbone)
    assert first["backbone.0.0.weight"] != weights(before)["backbone.0.0.weight"]


def _one_step(data, run):
    model, means = Tiny(), []

    def watch(norm, inputs):
        if norm.training:
            means.append(inputs[0].mean((0, 2, 3)))

    model.backbone[0][1].register_forward_pre_hook(watch)
    train_tiny(data, run, model=model, epochs=1, batch=16, set={"stages": [{"name": "only"}]})
    return means[-1].tolist()


def test_norm_statistics_are_the_mean_over_ranks(tiny_scenes, run):
    first, second = map(torch.tensor, on_ranks(2, _one_step, tiny_scenes, run))
    assert not torch.allclose(first, second, atol=1e-4)
    torch.testing.assert_close(state(run)["average/backbone.0.1.running_mean"], 0.1 * (first + second) / 2)


def _train_with_a_term_off(data, run):
    model = Tiny()
    train_tiny(data, run, model=model, set={"losses.box": 0})
    return weights(model)


def test_batches_with_no_objects_and_parameters_with_no_loss_are_fine(run, tmp_path):
    write_scenes(tmp_path / "sparse", {"train": 16, "val": 2}, 64)
    file = tmp_path / "sparse" / "annotations" / "train.json"
    labels = json.loads(file.read_text())
    file.write_text(json.dumps(labels | {"annotations": labels["annotations"][:1]}))
    first, second = on_ranks(2, _train_with_a_term_off, tmp_path / "sparse", run)
    assert first == second
    assert progress(run).updates == 16
    assert first["reach.weight"] == weights(Tiny())["reach.weight"]


def _train_cramped(data, run):
    model = Cramped(room=1 if rank() else 4)
    train_tiny(data, run, model=model)
    return weights(model)


def test_all_ranks_split_their_batch_if_one_must(tiny_scenes, run):
    first, second = Agent().run(2, _train_cramped, tiny_scenes, run)
    assert first.result == second.result
    assert "split into 2 accumulated parts" in first.errors
    assert "split" not in second.errors


def _train_until(action, victim, data, run):
    train_tiny(data, run, model=OnPass(victim, 2 * TRIAL_PASSES + 10, action))


def _sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def _fail():
    raise foveal.InputError("does not exist", file="7.jpg")


def test_three_ranks_stop_when_one_dies_and_restart_to_the_bit(tiny_scenes, run, tmp_path):
    agent = Agent()
    *nms, victim = agent.run(3, _train_until, _sigkill, 2, tiny_scenes, run)
    assert victim.status == -signal.SIGKILL
    for number, survivor in enumerate(nms):
        assert f"rank {number} stops, because another rank died" in str(survivor.result)

    # The store still holds the addresses of the dead. A signal to any one rank stops all, with the state saved.
    stopped = agent.run(3, _stop_on_resuming, tiny_scenes, run)
    assert [type(ended.result) for ended in stopped] == [Interrupted] * 3
    assert 8 < progress(run).step < 16
    assert [ended.result.steps for ended in agent.run(3, train_tiny, tiny_scenes, run)] == [16] * 3
    on_ranks(3, train_tiny, tiny_scenes, tmp_path / "whole")
    assert_same_run(run, tmp_path / "whole")


def _stop_on_resuming(data, run):
    train_tiny(data, run, model=OnPass(1, TRIAL_PASSES + 1, terminate))


def test_the_others_say_what_failed(tiny_scenes, run):
    first, second = Agent().run(2, _train_until, _fail, 1, tiny_scenes, run)
    assert "rank 0 stops, because rank 1 failed (7.jpg: does not exist" in str(first.result)
    assert isinstance(second.result, foveal.InputError)


def _freeze_rank_one(data, run):
    def freeze():
        os.kill(os.getpid(), signal.SIGSTOP)

    def hurry():
        heartbeat._BEAT_SECONDS = 0.1

    # Rank 0 grows impatient only in the pass at which rank 1 freezes, so a slow machine cannot end the run sooner.
    _train_until(freeze if rank() else hurry, rank(), data, run)


def test_a_frozen_rank_is_noticed(tiny_scenes, run):
    assert heartbeat._BEAT_SECONDS * (heartbeat._MISSED_BEATS + 2) < 60
    with Agent().start(2, _freeze_rank_one, tiny_scenes, run) as (first, _):
        ended = first.wait()
    assert ended.status == 1
    assert "rank 0 stops, because rank 1 has not answered" in ended.errors


def _resume_until(step, run):
    with pytest.raises(Interrupted):
        resume_tiny(run, model=Tiny(dropout=0), hooks=[After(step - 1, terminate)])


def test_a_run_saved_with_some_ranks_resumes_with_others(tiny_scenes, run, tmp_path):
    train = partial(train_tiny, tiny_scenes, set=SHAREABLE)
    with pytest.raises(Interrupted):
        train(run, model=Tiny(dropout=0), hooks=[After(2, terminate)])
    on_ranks(3, _resume_until, 6, run)
    on_ranks(2, _resume_until, 11, run)
    assert progress(run).step == 11
    resume_tiny(run, model=Tiny(dropout=0))
    assert_close_runs(run, train(tmp_path / "single", model=Tiny(dropout=0)).path)


def _train_for_a_time(data, run):
    model = Tiny()
    return train_tiny(data, run, model=model, epochs=None, time="3s").steps, weights(model)


def test_ranks_agree_on_a_time_budget(tiny_scenes, run):
    first, second = on_ranks(2, _train_for_a_time, tiny_scenes, run)
    assert first == second
    assert progress(run).ending == "finished"


def _train_apart(places, data, run):
    train_tiny(places.get(("data", rank()), data), places.get(("run", rank()), run))


def test_every_rank_must_see_the_same_run_and_data(tiny_scenes, run, tmp_path):
    write_scenes(tmp_path / "other", {"train": 16, "val": 8}, 64, seed=1)
    first, _ = Agent().run(2, _train_apart, {("data", 1): tmp_path / "other"}, tiny_scenes, run)
    assert "is not the data that the run began with" in str(first.result)
    first, _ = Agent().run(2, _train_apart, {("run", 1): tmp_path / "unshared"}, tiny_scenes, run)
    assert "a file system that all the machines share" in str(first.result)


@pytest.mark.slow
def test_devices_starts_its_own_ranks_and_names_one_that_is_killed(tiny_scenes, run, capfd):
    before = set(psutil.Process().children())

    def kill_rank_one():
        (child,) = set(psutil.Process().children()) - before
        addresses = {link.laddr.ip for process in (child, psutil.Process()) for link in process.net_connections()}
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        child.kill()

    options = {"model": "yolox-nano", "weights": "none", "size": 64, "batch": 8, "epochs": 2}
    machine = {"device": "cpu", "devices": 2, "workers": 0}
    with pytest.raises(foveal.FovealError, match="because rank 1 was killed by signal 9"):
        foveal.train(tiny_scenes, out=run, hooks=[After(3, kill_rank_one)], **options, **machine)
    assert foveal.train(resume=run, **machine).steps == 4
    assert set(psutil.Process().children()) <= before
    said = capfd.readouterr().err
    assert said.count("Running on 2 ranks") == 2
    assert "Warning" not in said


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"devices": 3, "batch": 2, "model": "yolox-nano", "weights": "none"}, "a batch of 2 cannot be shared among 3"),
        ({"devices": 2, "model": Tiny()}, "torchrun"),
        ({"devices": 0}, "--devices cannot be 0"),
    ],
)
def test_impossible_launches_write_nothing(options, said, tiny_scenes, run):
    with pytest.raises(foveal.InputError, match=said):
        foveal.train(tiny_scenes, out=run, device="cpu", **options)
    assert not run.exists()
