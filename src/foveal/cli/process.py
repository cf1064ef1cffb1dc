"""Process-wide settings, most of them for speed on a CPU. The command makes them; a library has no right to."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_KERNELS = "16384"


def tune_for_training() -> None:
    # oneDNN compiles a kernel for each layer and input size. Its 1,024 are too few when the size changes by the step.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, _KERNELS)
    _keep_freed_memory(1 << 30)
    atexit.register(gc.freeze)  # Python would otherwise spend its last second collecting what is about to vanish.


def tune_for_prediction() -> None:
    _keep_freed_memory(256 << 20)


@contextmanager
def stopping_as_on_ctrl_c() -> Iterator[None]:
    """Docker and systemd stop a program with SIGTERM, which would leave its files unfinished."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _keep_freed_memory(most: int) -> None:
    """Otherwise glibc returns each batch's activations to the system, only to fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, most)
        mallopt(_ARENA_MAX, 1)  # Another thread's arena, such as that of the server's model, is returned regardless.
