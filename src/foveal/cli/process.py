"""Process-wide settings that speed up a network on a CPU. The command makes them; a library has no right to."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_KERNELS = "16384"


def tune_for_training() -> None:
    # oneDNN compiles a kernel for each layer and input size. Its 1,024 are too few when the size changes by the step.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, _KERNELS)
    _keep_freed_memory(1 << 30)


def tune_for_prediction() -> None:
    _keep_freed_memory(256 << 20)


def _keep_freed_memory(most: int) -> None:
    """Otherwise glibc returns each batch's activations to the system, only to fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, most)
