import pytest
import torch
from safetensors.torch import load_file

from foveal.training import detection
from foveal.training.cache import TensorCache
from foveal.training.frozen import FrozenBackbone
from tests.tiny import train_tiny

CACHED = {"stages": [{"name": "cached", "frozen": ["backbone"], "views": 3, "augment": {"mosaic": 1}}]}
VIEW_BYTES = 8 * 8 * 8 * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fills_memory_then_disk_then_says_that_it_is_full(tmp_path, dtype, capsys):
    cache, tensors = TensorCache(tmp_path, memory_bytes=40, disk_bytes=60), torch.randn(7, 10).to(dtype)
    assert [cache.offer(key, tensor) for key, tensor in enumerate(tensors)] == [True] * 5 + [False] * 2
    assert all(torch.equal(cache[key], tensors[key]) for key in range(5))
    assert capsys.readouterr().err.count("is full at 5 views") == 1
    cache.close()
    assert not list(tmp_path.iterdir())


def test_each_view_is_computed_once_and_a_hit_equals_a_miss(tiny_scenes, tmp_path, monkeypatch):
    computed, run = [], FrozenBackbone.run
    monkeypatch.setattr(FrozenBackbone, "run", lambda self, pixels: computed.append(len(pixels)) or run(self, pixels))
    weights, counts = [], []
    for name, memory, disk in (("memory", 100, 0), ("disk", 0, 100), ("some", 10, 10), ("nowhere", 0, 0)):
        monkeypatch.setattr(detection, "MEMORY_BYTES", memory * VIEW_BYTES)
        monkeypatch.setattr(detection, "DISK_BYTES", disk * VIEW_BYTES)
        computed.clear()
        train_tiny(tiny_scenes, tmp_path / name, epochs=9, set=CACHED)
        weights.append(load_file(tmp_path / name / "last.safetensors"))
        counts.append(sum(computed))
    assert (counts[0], counts[1], counts[3]) == (16 * 3, 16 * 3, 16 * 9)
    assert all(torch.equal(tensor, other[name]) for other in weights[1:] for name, tensor in weights[0].items())
