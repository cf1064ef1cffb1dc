import math
import shutil

import pytest

from foveal.engine import loop
from tests.tiny import train_tiny


@pytest.fixture(scope="session")
def unbroken(tiny_scenes, tmp_path_factory):
    """`train_tiny` with nothing in its way."""
    return train_tiny(tiny_scenes, tmp_path_factory.mktemp("unbroken") / "run").path


@pytest.fixture
def own_scenes(tiny_scenes, tmp_path):
    return shutil.copytree(tiny_scenes, tmp_path / "scenes")


@pytest.fixture(autouse=True)
def no_timer(monkeypatch):
    """So that what is saved does not depend on the machine's speed."""
    monkeypatch.setattr(loop, "_SAVE_SECONDS", math.inf)


@pytest.fixture
def saving_every_step(no_timer, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_MAX_SAVING_SHARE", math.inf)
