import os
from pathlib import Path
from typing import Any, Literal, Unpack

from foveal.core.errors import InputError
from foveal.core.files import PathLike
from foveal.deploy.exporting import export_detector, exportable, read_splits, runtime_named
from foveal.deploy.placing import destination
from foveal.labels.options import DataOptions, require_data_options
from foveal.models.detector import Detector

_MAX_DROP, _MAX_INT8_DROP = 0.005, 0.02


def export(
    model: PathLike,
    *,
    to: Literal["onnx", "openvino", "ncnn"],
    out: PathLike,
    int8: bool = False,
    data: PathLike | None = None,
    max_drop: float | None = None,
    device: str | None = None,
    network: Detector | None = None,
    **data_options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Write a model for ONNX Runtime, OpenVINO or ncnn, if it proves to be the same there.

    The options and the result are those of `foveal export --json`. `network` is as in `load`.
    """
    require_data_options(data_options, "export")
    runtime = runtime_named(to, int8)
    allowed_drop = _allowed_drop(max_drop, int8, data is not None)
    path = destination(Path(out).expanduser(), runtime)
    detector, card = exportable(model, network)
    splits = None if data is None else read_splits(os.fspath(data), data_options, card, calibrates=int8)
    return export_detector(detector, card, runtime, path, splits, allowed_drop, device)


def _allowed_drop(max_drop: float | None, int8: bool, has_data: bool) -> float:
    if not has_data and (int8 or max_drop is not None):
        cause = "--int8 needs images to calibrate on" if int8 else "--max-drop needs labelled images to score"
        raise InputError(cause, "Name the model's data set with --data.")
    if max_drop is None:
        return _MAX_INT8_DROP if int8 else _MAX_DROP
    if not 0 <= max_drop <= 1:
        raise InputError(f"--max-drop is {max_drop}", "Give a fall in AP from 0 to 1, such as 0.01.")
    return max_drop
