"""Finds an NVIDIA GPU that the installed PyTorch cannot use, and says which build can."""

import os
import subprocess

_QUERY = "nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"
_TIMEOUT_SECONDS = 10
_MAXWELL, _TURING, _BLACKWELL = 5.0, 7.5, 10.0
"""Compute capabilities. PyTorch's builds for CUDA 12.6 reach from the first to short of the last."""
_CUDA_12_DRIVER, _CUDA_13_DRIVER = 525, 580
_INSTALL = "python -m uv pip install --reinstall-package torch --reinstall-package torchvision torch torchvision"


def idle_gpu_advice() -> str | None:
    """For when CUDA does not work. None where there is no such GPU, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        listed = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=True).stdout
        name, capability, driver = listed.partition("\n")[0].rsplit(", ", 2)
        return _advice(name, float(capability), int(driver.partition(".")[0]))
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def _advice(name: str, capability: float, driver: int) -> str:
    if capability < _MAXWELL:
        return f"The {name} is too old for PyTorch."
    is_new = capability >= _BLACKWELL or (capability >= _TURING and driver >= _CUDA_13_DRIVER)
    backend, least = ("cu130", _CUDA_13_DRIVER) if is_new else ("cu126", _CUDA_12_DRIVER)
    update = f"update its driver from {driver} to {least} or later, " if driver < least else ""
    return f"To use the {name}, {update}run `pip install uv`, and then `{_INSTALL} --torch-backend {backend}`."
