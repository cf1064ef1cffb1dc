"""Keeps tensors in memory up to a bound, then on disk up to a bound, and beyond that not at all."""

import shutil
import tempfile
from collections.abc import Hashable
from pathlib import Path
from typing import IO, NamedTuple

import torch
from torch import Tensor

from foveal.core.messages import note

MEMORY_BYTES = 1 << 30
DISK_BYTES = 16 << 30


class _OnDisk(NamedTuple):
    offset: int
    shape: torch.Size
    dtype: torch.dtype


class TensorCache:
    """Nothing is ever evicted: training visits entries in cycles, which would defeat any policy."""

    def __init__(self, folder: Path, memory_bytes: int = MEMORY_BYTES, disk_bytes: int = DISK_BYTES) -> None:
        self._folder, self._memory_left = folder, memory_bytes
        self._disk_left = min(disk_bytes, shutil.disk_usage(folder).free // 4)
        self._entries: dict[Hashable, Tensor | _OnDisk] = {}
        self._file: IO[bytes] | None = None
        self.full = False

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, key: Hashable) -> Tensor:
        entry = self._entries[key]
        if isinstance(entry, Tensor):
            return entry
        assert self._file is not None
        self._file.seek(entry.offset)
        data = bytearray(self._file.read(entry.shape.numel() * entry.dtype.itemsize))
        return torch.frombuffer(data, dtype=entry.dtype).view(entry.shape)

    def offer(self, key: Hashable, tensor: Tensor) -> bool:
        """Keep a copy of the tensor if there is room. Returns whether it is kept."""
        if key in self._entries or self.full:
            return key in self._entries
        if tensor.nbytes <= self._memory_left:
            self._entries[key] = tensor.to("cpu", copy=True)
            self._memory_left -= tensor.nbytes
        elif tensor.nbytes > self._disk_left or not self._spill(key, tensor):
            self.full = True
            note(f"The feature cache is full at {len(self):,} views; the others are computed each time.")
        return not self.full

    def close(self) -> None:
        self._entries.clear()
        if self._file:
            self._file.close()

    def _spill(self, key: Hashable, tensor: Tensor) -> bool:
        try:
            # The file has no name, so it vanishes even when the process is killed.
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            offset = self._file.seek(0, 2)
            if self._file.write(tensor.cpu().contiguous().view(torch.uint8).numpy().data) < tensor.nbytes:
                return False
        except OSError:
            return False
        self._entries[key] = _OnDisk(offset, tensor.shape, tensor.dtype)
        self._disk_left -= tensor.nbytes
        return True
