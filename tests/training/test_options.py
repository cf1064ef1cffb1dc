import pytest

from foveal import InputError
from foveal.training.options import Options


def test_a_models_folder_may_be_a_path(tmp_path):
    assert Options.of({"out": "run", "model": tmp_path}).model == str(tmp_path)
    with pytest.raises(InputError, match="--model cannot be 3"):
        Options.of({"out": "run", "model": 3})
