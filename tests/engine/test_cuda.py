import pytest
import torch
from torch import nn

import foveal
from foveal.engine.loop import Interrupted
from tests.engine.processes import on_ranks, rank
from tests.engine.runs import After, Poisoned, lines, progress, state, terminate
from tests.tiny import Tiny, resume_tiny, train_tiny

pytestmark = pytest.mark.gpu
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


@pytest.mark.parametrize("precision", ["auto", "bf16", "fp16"])
def test_mixed_precision_learns_across_a_resume(precision, tiny_scenes, run, capsys):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this device has no bf16")
    options = {"device": "cuda", "workers": 2}
    with pytest.raises(Interrupted):
        train_tiny(tiny_scenes, run, epochs=40, set={"precision": precision}, hooks=[After(50, terminate)], **options)
    resume_tiny(run, **options)
    losses = [line["loss"] for line in lines(run, "update")]
    assert sum(losses[-20:]) < 0.9 * sum(losses[:20])
    assert progress(run).skipped == 0
    assert ("scaler/scale" in state(run)) == ("on cuda in fp16" in capsys.readouterr().err)


def test_under_fp16_only_a_bad_loss_is_reported(tiny_scenes, run):
    train_tiny(tiny_scenes, run, model=Poisoned({12}), device="cuda", set={"precision": "fp16"})
    assert progress(run).skipped == 1
    assert all(tensor.isfinite().all() for tensor in state(run).values())


def test_a_real_lack_of_memory_splits_the_batch(tiny_scenes, run, capsys):
    class Greedy(Tiny):
        def losses(self, outputs, targets):
            torch.empty(len(targets.counts), free // 3, dtype=torch.uint8, device="cuda")
            return super().losses(outputs, targets)

    free, _ = torch.cuda.mem_get_info()
    train_tiny(tiny_scenes, run, model=Greedy(), device="cuda")
    torch.cuda.empty_cache()
    assert "split into 2 accumulated parts" in capsys.readouterr().err
    assert progress(run).updates == 16


def _train_on_nccl(data, run):
    model = Poisoned({14} if rank() else ())
    train_tiny(data, run, model=model, device="cuda")
    return isinstance(model.tower[1][1], nn.SyncBatchNorm), [tensor.tolist() for tensor in model.state_dict().values()]


@two_gpus
def test_nccl_ranks_share_their_norms_and_their_skips(tiny_scenes, run):
    first, second = on_ranks(2, _train_on_nccl, tiny_scenes, run)
    assert first == second
    assert first[0]
    assert progress(run).skipped == 1
    foveal.load(run, network=Tiny(), device="cpu")


@two_gpus
def test_devices_on_gpus(tiny_scenes, run):
    options = {"model": "yolox-nano", "weights": "none", "size": 64, "batch": 8, "epochs": 2}
    assert foveal.train(tiny_scenes, out=run, device="cuda", devices=2, **options).steps == 4


def test_more_devices_than_there_are_writes_nothing(tiny_scenes, run):
    with pytest.raises(foveal.InputError, match="Ask for fewer"):
        foveal.train(tiny_scenes, out=run, device="cuda", devices=torch.cuda.device_count() + 1)
    assert not run.exists()


@pytest.mark.parametrize(("model", "most"), [("yolov8-n", 1), ("yolox-nano", 1), ("rtmdet-tiny", 1), ("dfine-n", 2)])
def test_cuda_itself_counts_few_waits(model, most, tiny_scenes, run):
    hooks = [After(2, lambda: torch.cuda.set_sync_debug_mode("warn"))]
    hooks.append(After(3, lambda: torch.cuda.set_sync_debug_mode("default")))
    with pytest.warns(UserWarning, match="synchroniz") as caught:
        foveal.train(tiny_scenes, out=run, model=model, weights="none", size=64, batch=2, epochs=1, hooks=hooks)
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) <= most


def test_a_compiled_network_learns(tiny_scenes, run):
    train_tiny(tiny_scenes, run, epochs=40, device="cuda", set={"precision": "auto", "compile": True})
    losses = [line["loss"] for line in lines(run, "update")]
    assert sum(losses[-20:]) < 0.9 * sum(losses[:20])
