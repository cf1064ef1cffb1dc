"""What Foveal asks of the library that runs an export."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from foveal.core.cores import usable_cores
from foveal.core.errors import InputError, first_line, install_extra
from foveal.geometry.arrays import Pixels

Outputs = dict[str, NDArray[Any]]


def require(module: str, extra: str) -> Any:
    """An optional library. ONNX Runtime and OpenVINO report their use unless told not to before they load."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    try:
        return import_module(module)
    except ImportError as error:
        cause = f"this needs {module}, which cannot be imported ({first_line(error)})"
        raise InputError(cause, install_extra(extra)) from error


def thread_count() -> int:
    """As PyTorch would take. With 0 a runtime counts the machine's physical cores, even those that it may not use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else 0 if usable_cores() == os.cpu_count() else usable_cores()


class Runtime(ABC):
    """An export, opened on a device."""

    name: ClassVar[str]
    """Of the format, and of the extra that installs it."""
    module: ClassVar[str]
    converters: ClassVar[tuple[str, ...]]
    """The further modules that it takes to write the format."""
    title: ClassVar[str]
    suffix: ClassVar[str]
    metadata: Mapping[str, str]
    on_cpu: bool

    @abstractmethod
    def __init__(self, path: Path, device: str | None) -> None: ...

    @abstractmethod
    def objects(self, pixels: Pixels, min_score: float) -> list[Outputs]:
        """The boxes, classes, scores and heads' outputs of each of (B, H, W, 3) images, by falling confidence.

        A `min_score` of -N asks for the top N.
        """

    @classmethod
    def library(cls) -> Any:
        return require(cls.module, cls.name)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """All that an export at `path` consists of, with `path` last."""
        return [path]
