"""ONNX Runtime and OpenVINO, which run one graph from pixels to objects, and the list of all runtimes."""

import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, ClassVar

from foveal.core.errors import InputError
from foveal.core.messages import warn
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.description import AGAIN, KEY, feed
from foveal.inference.exports.ncnn_runtime import Ncnn
from foveal.inference.exports.runtime import Outputs, Runtime, thread_count

_CUDA = "CUDAExecutionProvider"


class GraphRuntime(Runtime):
    converters = ("onnx", "onnxscript", "onnxruntime")
    needs_integer_outputs: ClassVar[bool]
    """Whether a convolution runs in integers only if its output is quantised too, which costs some accuracy."""

    @abstractmethod
    def __call__(self, inputs: Outputs) -> Outputs: ...

    def objects(self, pixels: Pixels, min_score: float) -> list[Outputs]:
        outputs = self(feed(pixels, min_score))
        counts = enumerate(outputs.pop("counts"))
        return [{name: values[image, :count] for name, values in outputs.items()} for image, count in counts]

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


class OnnxRuntime(GraphRuntime):
    name, module, title, suffix = "onnx", "onnxruntime", "ONNX", ".onnx"
    needs_integer_outputs = True

    def __init__(self, path: Path, device: str | None) -> None:
        library = self.library()
        kind, _, index = (f"cuda:{device}" if device and device.isdigit() else device or "auto").partition(":")
        has_cuda = _CUDA in library.get_available_providers()
        self.on_cpu = kind == "cpu" or (kind == "auto" and not has_cuda)
        if not self.on_cpu and not (has_cuda and kind in ("auto", "cuda") and (not index or index.isdigit())):
            remedy = "Use cpu, or install onnxruntime-gpu in its place and use cuda."
            raise InputError(f"ONNX Runtime cannot use device {device!r} here", remedy)
        if not self.on_cpu:
            with redirect_stdout(io.StringIO()):
                library.preload_dlls()  # CUDA's libraries, from the packages that came with PyTorch.
        gpu = [] if self.on_cpu else [(_CUDA, {"device_id": int(index or 0), "use_tf32": 0})]
        with self._reading(path):
            self._session = self.session(path.read_bytes(), [*gpu, "CPUExecutionProvider"])
        if not self.on_cpu and _CUDA not in self._session.get_providers():
            cause = "ONNX Runtime cannot start CUDA"
            remedy = (
                "Install the onnxruntime-gpu that was built for this machine's CUDA and cuDNN, or use --device cpu."
            )
            if kind == "cuda":
                raise InputError(cause, remedy)
            warn(f"{cause}, so it runs on the CPU. {remedy}")
            self.on_cpu = True
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    @classmethod
    def session(cls, graph: bytes, providers: Sequence[Any]) -> Any:
        options = cls.library().SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = thread_count()
        # Threads that spin between calls would take the cores from image decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with redirect_stdout(io.StringIO()):  # Where a provider fails, it says so there and takes the next.
            return cls.library().InferenceSession(graph, options, providers)

    def __call__(self, inputs: Outputs) -> Outputs:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    @classmethod
    def write(cls, graph: bytes, description: str, path: Path) -> None:
        path.write_bytes(graph)


class OpenVino(GraphRuntime):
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
        threads = {"INFERENCE_NUM_THREADS": thread_count()} if self.on_cpu else {}
        settings = {"INFERENCE_PRECISION_HINT": "f32", **threads}
        with self._reading(path):
            model = core.read_model(path.read_bytes(), weights.read_bytes())
            self.metadata = {KEY: model.get_rt_info(KEY).astype(str)} if model.has_rt_info(KEY) else {}
            self._request = core.compile_model(model, chosen, settings).create_infer_request()

    def __call__(self, inputs: Outputs) -> Outputs:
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


GRAPH_RUNTIMES: tuple[type[GraphRuntime], ...] = (OnnxRuntime, OpenVino)
RUNTIMES: tuple[type[Runtime], ...] = (*GRAPH_RUNTIMES, Ncnn)
