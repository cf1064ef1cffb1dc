"""ONNX Runtime and OpenVINO, behind one interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from foveal.core.cores import usable_cores
from foveal.core.errors import InputError, first_line, install_extra
from foveal.inference.exports.description import AGAIN, KEY


def require(module: str, extra: str) -> Any:
    """An optional library. Both runtimes report their use to their makers unless told not to before they load."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    try:
        return import_module(module)
    except ImportError as error:
        cause = f"this needs {module}, which cannot be imported ({first_line(error)})"
        raise InputError(cause, install_extra(extra)) from error


class Runtime(ABC):
    """An export, opened on a device."""

    name: ClassVar[str]
    """Of the format, and of the extra that installs it."""
    module: ClassVar[str]
    title: ClassVar[str]
    suffix: ClassVar[str]
    needs_integer_outputs: ClassVar[bool]
    """Whether a convolution runs in integers only if its output is quantised too, which costs some accuracy."""
    metadata: Mapping[str, str]
    on_cpu: bool

    @abstractmethod
    def __init__(self, path: Path, device: str | None) -> None: ...

    @abstractmethod
    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]: ...

    @classmethod
    def library(cls) -> Any:
        return require(cls.module, cls.name)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """All that an export at `path` consists of, with `path` last."""
        return [path]

    @classmethod
    @abstractmethod
    def write(cls, graph: bytes, description: str, path: Path) -> None:
        """From an ONNX graph that holds the description already."""

    @classmethod
    @contextmanager
    def _reading(cls, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Neither library's errors have a common class.
            last_line = str(error).strip().rpartition("\n")[2][-200:].rstrip(".")
            raise InputError(f"is damaged, or is not an {cls.title} model ({last_line})", AGAIN, path) from error


class OnnxRuntime(Runtime):
    name, module, title, suffix = "onnx", "onnxruntime", "ONNX", ".onnx"
    needs_integer_outputs = True

    def __init__(self, path: Path, device: str | None) -> None:
        library = self.library()
        kind, _, index = (f"cuda:{device}" if device and device.isdigit() else device or "auto").partition(":")
        has_cuda = "CUDAExecutionProvider" in library.get_available_providers()
        self.on_cpu = kind == "cpu" or (kind == "auto" and not has_cuda)
        if not self.on_cpu and not (has_cuda and kind in ("auto", "cuda") and (not index or index.isdigit())):
            remedy = "Use cpu, or install onnxruntime-gpu in its place and use cuda."
            raise InputError(f"ONNX Runtime cannot use device {device!r} here", remedy)
        options = library.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = _threads()
        # Threads that spin between calls would take the cores from image decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        gpu = [] if self.on_cpu else [("CUDAExecutionProvider", {"device_id": int(index or 0), "use_tf32": 0})]
        with self._reading(path):
            self._session = library.InferenceSession(path.read_bytes(), options, [*gpu, "CPUExecutionProvider"])
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    @classmethod
    def write(cls, graph: bytes, description: str, path: Path) -> None:
        path.write_bytes(graph)


class OpenVino(Runtime):
    name, module, title, suffix = "openvino", "openvino", "OpenVINO", ".xml"
    needs_integer_outputs = False

    def __init__(self, path: Path, device: str | None) -> None:
        core, weights = self.library().Core(), self.files(path)[0]
        chosen = "CPU" if device in (None, "auto") else str(device).upper().replace(":", ".")
        self.on_cpu = chosen == "CPU"
        if not self.on_cpu and chosen not in core.available_devices:
            remedy = f"Choose from: {', '.join(core.available_devices).lower()}."
            raise InputError(f"OpenVINO cannot use device {device!r} here", remedy)
        if not weights.is_file():
            raise InputError(f"lacks its weights, {weights.name}", "Copy both files into one folder.", path)
        # Left to itself, it computes in half precision where the hardware has that, and no parity would be proved.
        settings = {"INFERENCE_PRECISION_HINT": "f32"} | ({"INFERENCE_NUM_THREADS": _threads()} if self.on_cpu else {})
        with self._reading(path):
            model = core.read_model(path.read_bytes(), weights.read_bytes())
            self.metadata = {KEY: model.get_rt_info(KEY).astype(str)} if model.has_rt_info(KEY) else {}
            self._request = core.compile_model(model, chosen, settings).create_infer_request()

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        outputs = self._request.infer(inputs, share_inputs=True)
        return {name: values for port, values in outputs.items() for name in port.names}

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [path.with_suffix(".bin"), path]

    @classmethod
    def write(cls, graph: bytes, description: str, path: Path) -> None:
        library = cls.library()
        model = library.Core().read_model(graph)
        model.set_rt_info(description, KEY)
        library.save_model(model, path, compress_to_fp16=False)


RUNTIMES: tuple[type[Runtime], ...] = (OnnxRuntime, OpenVino)


def _threads() -> int:
    """As PyTorch would take. With 0 a runtime counts the machine's physical cores, even those that it may not use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else 0 if usable_cores() == os.cpu_count() else usable_cores()
