import pytest

import foveal
from foveal.core.errors import FovealError
from foveal.engine.folder import RunFolder
from tests.engine.runs import After, Killed, assert_same_run, die
from tests.tiny import resume_tiny, train_tiny


def test_after_a_full_disk_at_the_first_save_the_same_command_starts_again(tiny_scenes, run, unbroken, monkeypatch):
    def fill_disk(folder, *arguments):
        save(folder, *arguments)
        raise FovealError("the disk is full", "")

    save = RunFolder.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(FovealError, match="disk is full"):
        patch.setattr(RunFolder, "save_checkpoint", fill_disk)
        train_tiny(tiny_scenes, run)
    with pytest.raises(foveal.InputError, match=r"(?s)before its first save.*the command that started it again"):
        resume_tiny(run)
    train_tiny(tiny_scenes, run)
    assert_same_run(run, unbroken)


def test_after_a_kill_before_a_step_was_saved_only_the_same_command_starts_again(tiny_scenes, run, unbroken):
    with pytest.raises(Killed):
        train_tiny(tiny_scenes, run, hooks=[After(1, die)])
    with pytest.raises(foveal.InputError, match="already holds a run"):
        train_tiny(tiny_scenes, run, seed=5)
    train_tiny(tiny_scenes, run)
    assert_same_run(run, unbroken)
