import multiprocessing
import os

import pytest

import foveal
from foveal.engine.folder import RunFolder
from tests.engine.processes import PATIENCE

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def _hold_with_workers(folder, test):
    """One worker ends at once, and the other waits for the test."""

    def work():
        test.send("working")
        test.poll(PATIENCE)
        test.send("still working")

    fork = multiprocessing.get_context("fork")
    with folder.locked():
        for target in (int, work):
            (worker := fork.Process(target=target)).start()
            worker.join()


def test_the_lock_lasts_as_long_as_the_trainer_whatever_its_workers_do(run):
    folder, (ours, theirs) = RunFolder(run), multiprocessing.Pipe()
    trainer = multiprocessing.get_context("fork").Process(target=_hold_with_workers, args=(folder, theirs))
    trainer.start()
    try:
        assert ours.poll(PATIENCE) and ours.recv() == "working"
        with pytest.raises(foveal.InputError, match="being trained by another process"), folder.locked():
            pass
    finally:
        trainer.kill()
        trainer.join()
    with folder.locked():
        ours.send("stop")
        assert ours.poll(PATIENCE) and ours.recv() == "still working"
    assert folder.is_cut_short
