import pytest
from safetensors.torch import load_file

from foveal.engine import folder
from foveal.engine.loop import Interrupted
from tests.engine.runs import After, differing, state, terminate
from tests.tiny import resume_tiny, train_tiny


def test_large_weights_are_stored_once_while_they_stay_frozen(tiny_scenes, run, tmp_path, monkeypatch):
    whole = train_tiny(tiny_scenes, tmp_path / "whole")
    monkeypatch.setattr(folder, "_LARGE_BYTES", 0)
    with pytest.raises(Interrupted):
        train_tiny(tiny_scenes, run, hooks=[After(2, terminate)])
    left_out = {name for name, tensor in load_file(run / "state" / "last.safetensors").items() if not tensor.numel()}
    assert {"model/backbone.0.0.weight", "average/backbone.0.0.weight"} <= left_out
    assert "model/classes.weight" not in left_out
    resume_tiny(run)
    assert differing(state(run), state(whole.path)) == []
