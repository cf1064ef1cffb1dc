"""Running out of memory, of disk and of images."""

import errno
import fcntl
import os
import resource
import tempfile

import pytest
import torch

import foveal
from foveal.loading import loader
from foveal.loading.image_source import Decoded
from foveal.training.cache import TensorCache
from tests.engine.processes import alone
from tests.engine.runs import After, Cramped, assert_same_run, differing, files, lines, progress, state
from tests.tiny import resume_tiny, train_tiny


def test_a_batch_that_does_not_fit_is_split_into_accumulated_parts(tiny_scenes, run, capsys):
    changes = {"stages": [{"name": "only", "frozen": ["norms"]}], "optimizer.kind": "sgd"}
    train_tiny(tiny_scenes, run, model=Cramped(2, dropout=0), batch=8, set=changes)
    assert capsys.readouterr().err.count("now split into 4 accumulated parts") == 1
    whole = train_tiny(tiny_scenes, run.with_name("whole"), model=Cramped(8, dropout=0), batch=8, set=changes).path
    torch.testing.assert_close(state(run), state(whole), atol=1e-5, rtol=1e-4)
    assert [line["loss"] for line in lines(run, "update")] == pytest.approx(
        [line["loss"] for line in lines(whole, "update")], rel=1e-5
    )


def test_a_failed_attempt_leaves_no_trace_in_the_norms(tiny_scenes, run):
    train_tiny(tiny_scenes, run, model=Cramped(2))
    assert state(run)["model/tower.1.1.num_batches_tracked"] == 16 * 2


def test_an_image_that_does_not_fit_is_an_error(tiny_scenes, run):
    with pytest.raises(foveal.FovealError, match=r"one sample does not fit .*--size"):
        train_tiny(tiny_scenes, run, model=Cramped(0))


def test_running_out_of_memory_in_the_optimizer_is_explained(tiny_scenes, run, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    with pytest.raises(foveal.FovealError, match=r"ran out of memory at step 0.*--resume"):
        train_tiny(tiny_scenes, run)


def _train_until_files_may_not_grow(data, run, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes or (run / "metrics.jsonl").stat().st_size + 20, -1))

    train_tiny(data, run, hooks=[After(6, limit)])


@pytest.mark.parametrize(("most_bytes", "file"), [(20_000, "last.safetensors"), (None, "metrics.jsonl")])
def test_a_full_disk_loses_no_saved_state(most_bytes, file, tiny_scenes, run, tmp_path):
    error = alone(_train_until_files_may_not_grow, tiny_scenes, run, most_bytes).result
    assert f"{file}: the disk is full" in str(error)
    assert "foveal train --resume" in str(error)
    assert progress(run).step >= 4
    assert not [name for name in files(run) if "partial" in name]
    alone(resume_tiny, run)
    alone(train_tiny, tiny_scenes, tmp_path / "whole")
    assert_same_run(run, tmp_path / "whole")


@pytest.mark.parametrize(
    ("split", "damage", "workers"),
    [
        ("train", os.unlink, 0),
        ("train", lambda file: file.write_bytes(b"no longer a picture"), 1),
        ("val", os.unlink, 0),
    ],
    ids=["vanishes", "breaks-in-a-worker", "vanishes-from-validation"],
)
def test_an_image_lost_mid_run_is_named_and_no_step_is_lost(
    split, damage, workers, own_scenes, run, unbroken, monkeypatch
):
    monkeypatch.setattr(Decoded, "admits", lambda *_: False)  # One that is kept decoded would not be missed.
    image = own_scenes / "images" / split / f"{split}-0003.jpg"
    content = image.read_bytes()
    with pytest.raises(foveal.InputError, match=rf"{image.name}: .*foveal train --resume") as caught:
        train_tiny(own_scenes, run, workers=workers, hooks=[After(9, lambda: damage(image))])
    assert "Traceback" not in str(caught.value)
    assert progress(run).step == lines(run, "update")[-1]["step"] >= 9
    image.write_bytes(content)
    resume_tiny(run)
    assert_same_run(run, unbroken)


def _train_with_little_shared_memory(data, run):
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
    train_tiny(data, run, size=256, workers=1)


def test_a_lack_of_shared_memory_is_explained(tiny_scenes, run):
    error = alone(_train_with_little_shared_memory, tiny_scenes, run).result
    assert "shared memory: has no room for a batch" in str(error)


def _fail_in_a_worker_and_keep_the_traceback(data, run):
    loader.BatchDataset.__getitem__ = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError) as caught:
        train_tiny(data, run, workers=2)
    return caught.tb is not None, len(torch.multiprocessing.active_children())


def test_workers_end_with_the_error_that_ends_the_run(tiny_scenes, run):
    assert alone(_fail_in_a_worker_and_keep_the_traceback, tiny_scenes, run).result == (True, 0)


def test_a_file_system_without_locks_gets_a_warning(tiny_scenes, run, unbroken, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    train_tiny(tiny_scenes, run)
    assert "cannot be locked (No locks available)" in capsys.readouterr().err
    assert differing(state(run), state(unbroken)) == []


def test_the_cache_fills_memory_then_disk_then_says_so(tmp_path, capsys):
    rows = torch.randn(6, 50).bfloat16()
    cache = TensorCache(tmp_path, memory_bytes=200, disk_bytes=250)
    assert [cache.offer(key, row) for key, row in enumerate(rows)] == [True] * 4 + [False] * 2
    assert torch.equal(torch.stack([cache[key] for key in (3, 0, 2, 1)]), rows[[3, 0, 2, 1]])
    assert capsys.readouterr().err.count("full at 4 views") == 1
    assert not list(tmp_path.iterdir())
    cache.close()


def test_the_cache_outlives_a_full_disk(tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    cache = TensorCache(tmp_path, memory_bytes=4)
    assert [cache.offer(key, torch.ones(1)) for key in (0, 1, 0)] == [True, False, True]
