"""Hands memory that is no longer in use back to the system."""

import ctypes
import platform


def return_free_memory() -> None:
    """glibc keeps what a passing peak took, and a forked worker would then keep a copy of it too."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
