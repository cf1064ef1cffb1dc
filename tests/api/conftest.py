import pytest

import foveal
from foveal.labels.scenes import write_scenes
from tests.learnable import colour_coded_scene


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnable")
    write_scenes(folder, {"train": 64, "val": 16}, 96, generate=colour_coded_scene)
    return folder


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """A quick model that has really learnt, from random weights."""
    out = tmp_path_factory.mktemp("trained")
    options = {"backbone": "test_resnet", "weights": "none", "size": 96, "epochs": 20, "device": "cpu"}
    return foveal.train(scenes, out=out, set={"precision": "fp32"}, **options)
