from pathlib import Path

import pytest

SAMPLE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def sample_data():
    """Slices of public data sets, kept beside the checkout because their licences keep them out of it."""
    if not SAMPLE_DATA.is_dir():
        pytest.skip("the sample data is not beside the checkout")
    return SAMPLE_DATA


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
