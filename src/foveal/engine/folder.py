"""The files of a run."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import torch
from filelock import FileLock, Timeout
from safetensors import safe_open
from torch import Tensor

from foveal.core.errors import InputError
from foveal.core.files import PARTIAL_SUFFIX, writing
from foveal.core.messages import warn
from foveal.engine.state import STATE_FORMAT, TrainerState
from foveal.models.storage import read_tensors, write_tensors

_LOCK, _INITIAL = ".lock", "initial"
_LARGE_BYTES = 100_000_000
_UNCHANGED = torch.empty((0,) * 6)
"""Of a shape that no weight has."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.report = path / "report.html"
        self.incident = path / "non-finite"
        self.teaching = path / "teaching"
        self.taught_labels = self.teaching / "labels.json"
        quoted = str(path) if sys.platform == "win32" else shlex.quote(str(path))
        self.resume_command = f"foveal train --resume {quoted}"
        self.report_command = f"foveal report {quoted}"

    def model(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def checkpoint(self, name: str = "last") -> Path:
        return self.path / "state" / f"{name}.safetensors"

    def sample(self, name: str) -> Path:
        return self.path / "samples" / f"{name}.jpg"

    @property
    def teacher(self) -> "RunFolder":
        return RunFolder(self.teaching / "teacher")

    @property
    def is_cut_short(self) -> bool:
        """Whether a start ended before it wrote the settings, which it does last."""
        has_trained = self.metrics.exists() and self.metrics.stat().st_size > 0
        return (self.path / _LOCK).exists() and not self.config.exists() and not has_trained

    def require_unused(self, is_taught: bool = False) -> None:
        """A run that `is_taught` starts beside its teacher's files."""
        if self.config.exists():
            remedy = f"Name another --out, or go on with it: {self.resume_command}"
            raise InputError("already holds a run, which Foveal never overwrites", remedy, self.path)
        files = set(self.path.iterdir()) if self.path.is_dir() else {self.path} if self.path.exists() else set()
        if is_taught:
            files.discard(self.teaching)
        if self.is_cut_short:
            files -= {self.path / _LOCK, self.metrics, self.checkpoint().parent, self.model("best")}
        if any(file.suffix != PARTIAL_SUFFIX for file in files):
            raise InputError("already holds other files", "Name a new or empty folder with --out.", self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The system frees the lock when its process dies, and workers do not inherit it."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / _LOCK).touch()
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / _LOCK, timeout=0, preserve_lock_file=True))
            except Timeout as error:
                remedy = "Wait for it, or stop it."
                raise InputError("is being trained by another process", remedy, self.path) from error
            except OSError as error:
                warn(f"{self.path} cannot be locked ({error.strerror}), so nothing keeps a second trainer out.")
            for leftover in self.path.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield

    def save_checkpoint(self, tensors: Mapping[str, Tensor], state: TrainerState, name: str = "last") -> None:
        with writing(self.metrics), self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            state.metrics_bytes = file.tell()
        if (initial := self.checkpoint(_INITIAL)).exists():
            tensors = {**tensors, **dict.fromkeys(_unchanged(tensors, initial), _UNCHANGED)}
        write_tensors(self.checkpoint(name), tensors, "foveal-state", state)

    def save_first_checkpoint(self, tensors: Mapping[str, Tensor], state: TrainerState) -> None:
        """Large weights are kept apart. Later checkpoints have a placeholder for each that is still as it was."""
        if sum(tensor.nbytes for tensor in tensors.values()) > _LARGE_BYTES:
            write_tensors(self.checkpoint(_INITIAL), tensors, "foveal-state", state)
        else:
            self.checkpoint(_INITIAL).unlink(missing_ok=True)
        self.save_checkpoint(tensors, state)

    def load_checkpoint(self, name: str = "last", *, tensors: bool = True) -> tuple[dict[str, Tensor], TrainerState]:
        remedy = "Restore it from a copy, or start a new run with --weights and this run's last.safetensors."
        if not (file := self.checkpoint(name)).exists():
            raise InputError("is missing, so the run cannot go on", remedy, file)
        saved, state = read_tensors(file, "foveal-state", TrainerState, STATE_FORMAT, remedy, tensors=tensors)
        if unchanged := [key for key, tensor in saved.items() if tensor.shape == _UNCHANGED.shape]:
            initial = self.load_checkpoint(_INITIAL)[0]
            saved |= {key: initial[_as_initial(key)] for key in unchanged}
        return saved, state

    def rewind_metrics(self, length: int) -> None:
        with suppress(FileNotFoundError):
            if self.metrics.stat().st_size > length:
                os.truncate(self.metrics, length)

    def append_metrics(self, line: Mapping[str, Any]) -> None:
        """Numbers that are not finite are written as null."""
        with writing(self.metrics), self.metrics.open("ab") as file:
            file.write(msgspec.json.encode(line) + b"\n")


def _as_initial(key: str) -> str:
    return key.replace("average/", "model/", 1)


def _unchanged(tensors: Mapping[str, Tensor], initial: Path) -> list[str]:
    with safe_open(initial, "pt") as file:
        stored = set(file.keys())
        comparable = (key for key in tensors if _as_initial(key) in stored)
        return [key for key in comparable if torch.equal(tensors[key].cpu(), file.get_tensor(_as_initial(key)))]
