"""Machines that are not this one, as PyTorch, nvidia-smi and ONNX Runtime would describe them."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

import foveal
from foveal.engine import launch
from foveal.engine.ranks import Ranks
from foveal.inference.exports.runtimes import OnnxRuntime
from foveal.models import devices, idle_gpus
from foveal.models.folding import folded
from tests.devices.stand_in import StandIn
from tests.engine.runs import After
from tests.tiny import Tiny, train_tiny


@pytest.fixture
def machine(monkeypatch):
    """Takes what nvidia-smi lists, and the error of a first kernel where PyTorch offers CUDA."""

    def describe(listed, error=None):
        def run(*_, **__):
            if listed is None:
                raise FileNotFoundError
            return SimpleNamespace(stdout=listed)

        def ones(count, device):
            if device.type == "cuda":
                raise RuntimeError(error or "Torch not compiled with CUDA enabled")
            return torch.full((count,), 1.0)

        monkeypatch.setattr(
            idle_gpus, "subprocess", SimpleNamespace(run=run, SubprocessError=subprocess.SubprocessError)
        )
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(error))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(bool(error)))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch, "ones", ones)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._best_device.cache_clear()
    yield describe
    devices._best_device.cache_clear()
    devices._warn_once.cache_clear()


@pytest.mark.parametrize(
    ("listed", "error", "said"),
    [
        ("NVIDIA GeForce RTX 4070, 8.9, 581.29\n", None, "RTX 4070, run .* --torch-backend cu130"),
        ("NVIDIA GeForce RTX 3060, 8.6, 552.22\n", None, "RTX 3060, run .* --torch-backend cu126"),
        ("NVIDIA GeForce RTX 5090, 12.0, 572.16\n", None, "driver from 572 to 580 or later, .* cu130"),
        ("Tesla V100-SXM2-16GB, 7.0, 580.65.06\n" * 2, "no kernel image is available", "V100-SXM2-16GB, run .* cu126"),
        ("Tesla K80, 3.7, 470.256.02\n", None, "K80 is too old"),
        ("NVIDIA A100, 8.0, 580.65.06\n", "CUDA error: out of memory", "Free the GPU"),
    ],
)
def test_a_gpu_that_does_not_work_is_passed_over_with_its_remedy(listed, error, said, machine, capsys):
    machine(listed, error)
    assert devices.choose_device(None) == devices.choose_device("auto") == torch.device("cpu")
    (warning,) = capsys.readouterr().err.splitlines()
    with pytest.raises(foveal.InputError, match=said) as caught:
        devices.choose_device("cuda")
    assert warning.endswith(caught.value.remedy)


@pytest.mark.parametrize(("listed", "visible"), [(None, "0"), ("No devices were found\n", "0"), ("T4, 7.5, 580.1", "")])
def test_nothing_is_said_where_there_is_no_gpu_or_it_is_hidden(listed, visible, machine, monkeypatch, capsys):
    machine(listed)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.choose_device(None).type == "cpu"
    assert not capsys.readouterr().err


def test_a_rank_with_no_gpu_of_its_own_does_not_fall_back_to_the_cpu(machine):
    machine(None, "invalid device ordinal")
    with pytest.raises(foveal.InputError, match="no GPU left"):
        devices.choose_device(None, local_rank=1)


def test_only_the_chosen_gpu_is_asked_and_pinned_for(tiny_scenes, run, monkeypatch):
    current, seen = [0], []

    @contextmanager
    def select(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == 1)
    assert [devices.choose_dtype("auto", torch.device("cuda", n)) for n in (0, 1)] == [torch.float16, torch.bfloat16]
    monkeypatch.setattr("foveal.training.launching.as_current", lambda _: devices.as_current(torch.device("cuda:1")))
    train_tiny(tiny_scenes, run, epochs=1, val="none", hooks=[After(1, lambda: seen.append(current[-1]))])
    assert (seen, current) == ([1], [0])


def test_a_batch_is_split_when_mps_runs_out_of_memory(tiny_scenes, run, capsys):
    class OnMps(Tiny):
        def losses(self, outputs, targets):
            if len(targets.counts) > 2:
                raise RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GiB, max allowed: 9.07 GiB).")
            return super().losses(outputs, targets)

    train_tiny(tiny_scenes, run, model=OnMps(), epochs=1, val="none")
    assert "split into 2 accumulated parts" in capsys.readouterr().err
    with pytest.raises(RuntimeError) as caught, devices.typed_memory_errors():
        raise RuntimeError("another fault")
    assert caught.type is RuntimeError


def test_norms_are_folded_however_coarsely_the_gpu_rounds():
    class Coarse(torch.nn.Sequential):
        def forward(self, images):
            outputs = super().forward(images)
            return outputs if outputs.is_cpu else outputs * (1 + 0.01 * torch.rand_like(outputs))

    with StandIn("cuda") as gpu:
        network = Coarse(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4)).to(gpu.device)
        assert isinstance(folded(network, torch.rand(1, 3, 8, 8, device=gpu.device))[1], torch.nn.Identity)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_are_joined_by_gloo_where_there_is_no_nccl(has_nccl, backend, monkeypatch):
    def join(chosen, **_):
        raise LookupError(chosen)

    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(launch.dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(launch.dist, "init_process_group", join)
    store = SimpleNamespace(set_timeout=id, add=slice)
    monkeypatch.setattr(launch, "post_failure", lambda *_: None)
    with (
        pytest.raises(LookupError, match=backend),
        launch._process_group(Ranks(0, 2, 0, 2), torch.device("cuda"), store),
    ):
        pass


def test_onnx_runtime_never_falls_back_to_the_cpu_in_silence(tmp_path, monkeypatch, capsys):
    calls = []

    def session(*_):
        print("EP Error: falling back to the CPU")
        calls.append("session")
        return SimpleNamespace(
            get_providers=lambda: ["CPUExecutionProvider"],
            get_modelmeta=lambda: SimpleNamespace(custom_metadata_map={}),
        )

    library = OnnxRuntime.library()
    monkeypatch.setattr(library, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(library, "preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr(library, "InferenceSession", session)
    (path := tmp_path / "model.onnx").touch()
    with pytest.raises(foveal.InputError, match="cannot start CUDA"):
        OnnxRuntime(path, "cuda")
    assert calls == ["preload", "session"]
    assert OnnxRuntime(path, None).on_cpu
    said = capsys.readouterr()
    assert not said.out and "so it runs on the CPU" in said.err
