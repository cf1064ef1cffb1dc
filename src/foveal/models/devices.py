"""Where a network runs, in which precision, and what each kind of device needs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foveal.core.errors import InputError, first_line
from foveal.core.messages import warn
from foveal.models.idle_gpus import idle_gpu_advice

M = TypeVar("M", bound=nn.Module)
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_FAILURES = RuntimeError, AssertionError, ImportError


class DeviceChoice(NamedTuple):
    device: torch.device
    reason: str
    advice: str | None = None
    """How to use a GPU that lies idle."""


def choose_device(name: str | None, local_rank: int = 0) -> torch.device:
    """The device named, or else the best that works here. Each of a machine's ranks takes a GPU of its own."""
    choice = device_choice(name, local_rank)
    if choice.advice:
        _warn_once(f"This runs on the CPU, as {choice.reason}. {choice.advice}")
    return choice.device


def device_choice(name: str | None, local_rank: int = 0) -> DeviceChoice:
    if name is None or name == "auto":
        return _best_device(local_rank)
    try:
        return DeviceChoice(_tried(f"cuda:{name}" if name.isdigit() else name, local_rank), "it was asked for")
    except _FAILURES as error:
        is_cuda = name.isdigit() or name.startswith("cuda")
        advice = _best_device(0).advice if is_cuda else None
        remedy = advice or "Use cpu, cuda, cuda:N or mps, or leave --device out."
        raise InputError(f"device {name!r} cannot be used ({first_line(error)})", remedy) from error


@cache
def _best_device(local_rank: int) -> DeviceChoice:
    if torch.cuda.is_available() and local_rank >= torch.cuda.device_count():
        raise InputError(f"there is no GPU left for this machine's rank {local_rank}", "Start fewer ranks on it.")
    offered = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    reason = "PyTorch finds no GPU" if torch.backends.cuda.is_built() else "this PyTorch has no CUDA and finds no GPU"
    for kind in filter(offered.get, offered):
        try:
            return DeviceChoice(_tried(kind, local_rank), "it is the first GPU that PyTorch finds")
        except _FAILURES as error:
            reason = f"{kind} fails ({first_line(error)})"
    if "out of memory" in reason or "busy" in reason:
        return DeviceChoice(torch.device("cpu"), reason, "Free the GPU, or name another with --device.")
    advice = idle_gpu_advice() or ("Update its driver and PyTorch." if any(offered.values()) else None)
    return DeviceChoice(torch.device("cpu"), reason, advice)


def _tried(name: str, local_rank: int) -> torch.device:
    """PyTorch offers even a GPU for which it has no kernels, so one is run."""
    device = torch.device(name)
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + local_rank)
    torch.ones(1, device=device).add(1).item()
    return device


_warn_once = cache(warn)


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """PyTorch pins memory for, and asks about, the current GPU, which is the first unless it is told."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def to_device(values: NDArray[Any] | Tensor, device: torch.device | str) -> Tensor:
    """Without waiting for the copy, except on MPS, which would read the source after it was freed."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    return tensor.to(device, non_blocking=torch.device(device).type != "mps")


def layout_for(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS it has corrupted batch norm's gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def laid_out(maps: Tensor) -> Tensor:
    """(B, C, H, W) maps in their device's layout."""
    return maps.contiguous(memory_format=layout_for(maps.device))


def placed(network: M, device: torch.device) -> M:
    """In place: on the device, and in its layout."""
    network.to(device, memory_format=layout_for(device))  # type: ignore[call-overload]
    return network


@contextmanager
def typed_memory_errors() -> Iterator[None]:
    """MPS tells of a lack of memory with a plain `RuntimeError`. This raises what CUDA would."""
    try:
        yield
    except RuntimeError as error:
        if str(error).startswith(("MPS backend out of memory", "Invalid buffer size")):
            raise torch.OutOfMemoryError(str(error)) from error
        raise


def usable_dtypes(device: torch.device) -> list[torch.dtype]:
    """Those that the hardware computes in, with the best last."""
    if device.type == "cuda":
        with as_current(device):
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return [torch.float32, torch.float16, *[torch.bfloat16] * has_bf16]
    # Without these instructions a CPU emulates bf16, far more slowly than it runs fp32.
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    native = device.type == "cpu" and has_bf16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return [torch.float32, *[torch.bfloat16] * native]


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the hardware has it, else fp16 on CUDA, else fp32."""
    return usable_dtypes(device)[-1] if precision == "auto" else _DTYPES[precision]


def precision_name(dtype: torch.dtype) -> str:
    return next(name for name, other in _DTYPES.items() if other == dtype)
