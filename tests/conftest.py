import logging
import os
import signal
from pathlib import Path

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"  # No test downloads anything.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # Tests share the cores, and round alike on any number.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}

# Some tests press Ctrl-C, which a shell's background jobs ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)

SAMPLE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def sample_data():
    """Slices of public data sets, kept beside the checkout because their licences keep them out of it."""
    if not SAMPLE_DATA.is_dir():
        pytest.skip("the sample data is not beside the checkout")
    return SAMPLE_DATA


@pytest.fixture(scope="session")
def tiny_scenes(tmp_path_factory):
    """A COCO set of 16 training and 8 validation scenes of 64 px, with three classes. Copy it before changing it."""
    from foveal.labels.scenes import write_scenes

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, {"train": 16, "val": 8}, 64)
    return folder


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    """pytest listens to every logger, and PyTorch describes each traced node at length to whoever listens to this."""
    logging.getLogger("torch.__trace").handlers.clear()


def pytest_runtest_setup(item):
    pytest_runtest_call()
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def tiny_owlvit(monkeypatch):
    """`quick-owlvit` is then built with a few thousand parameters."""
    from tests.models.owlvit.tiny import shrink

    shrink(monkeypatch)
