"""Where a network runs, and in which precision."""

from typing import Any

import torch
from numpy.typing import NDArray

from foveal.core.errors import InputError, first_line

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | None, local_rank: int = 0) -> torch.device:
    """The device named, or else the best one here. Each of a machine's ranks takes a GPU of its own."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
        if device.type == "cuda":
            device = torch.device("cuda", (device.index or 0) + local_rank)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = f"device {name!r} cannot be used ({first_line(error)})"
        raise InputError(cause, "Use cpu, cuda, cuda:N or mps, or leave --device out.") from error
    return device


def to_device(array: NDArray[Any], device: torch.device | str) -> torch.Tensor:
    """Without waiting for the copy."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the hardware has it, else fp16 on a GPU, else fp32."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without these instructions a CPU emulates bf16, far more slowly than it runs fp32.
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    native = device.type == "cpu" and has_bf16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else torch.float32


def precision_name(dtype: torch.dtype) -> str:
    return next(name for name, other in _DTYPES.items() if other == dtype)
