from functools import partial

import pytest
import torch

from foveal.core.errors import FovealError
from tests.engine.runs import differing, state
from tests.tiny import train_tiny

STAGES = [{"name": "all"}]


@pytest.fixture
def with_backend(monkeypatch):
    """PyTorch's own takes minutes."""
    yield lambda backend: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch.compiler.reset()


def test_a_compiled_network_trains_alike(tiny_scenes, tmp_path, with_backend):
    graphs = []
    with_backend(lambda graph, _: graphs.append(graph) or graph)
    for name, compiled in (("plain", False), ("compiled", True)):
        train_tiny(tiny_scenes, tmp_path / name, epochs=1, set={"stages": STAGES, "compile": compiled})
        assert len(graphs) == compiled
    assert differing(state(tmp_path / "plain"), state(tmp_path / "compiled")) == []


def test_a_failure_to_compile_is_explained(tiny_scenes, run, with_backend):
    def broken(graph, _):
        raise OSError("no compiler")

    with_backend(broken)
    with pytest.raises(FovealError, match="without compile=true"):
        train_tiny(tiny_scenes, run, set={"stages": STAGES, "compile": True})
