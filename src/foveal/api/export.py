"""`foveal.export`."""

import os
import statistics
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import torch

from foveal.api.evaluate import found_in_split
from foveal.api.score import score_split
from foveal.core.card import ModelCard
from foveal.core.errors import InputError, suggest
from foveal.core.files import writing
from foveal.core.messages import counted, note, warn
from foveal.deploy.parity_check import EXACT, PROBES, QUANTISED, require_agreement, require_same_ap
from foveal.deploy.placing import destination, staged
from foveal.deploy.probes import generated_probes, views_of
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.description import KEY, Description
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtimes import RUNTIMES, Runtime, require
from foveal.inference.model import Model
from foveal.inference.predictor import Predictor
from foveal.inference.runner import Runner
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import announce
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import scoring_split, train_and_val, training_split
from foveal.metrics.detection import Metrics
from foveal.models.detector import Detector
from foveal.models.motip.boxes_only import NO_DETECTOR, BoxesOnly
from foveal.models.opening import open_model
from foveal.tracking.truth import with_class_named

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_DROP, _MAX_INT8_DROP = 0.005, 0.02
_CALIBRATION_IMAGES = 128


def export(
    model: str | os.PathLike[str],
    *,
    to: Literal["onnx", "openvino"],
    out: str | os.PathLike[str],
    int8: bool = False,
    data: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    device: str | None = None,
    network: Detector | None = None,
    format: str | None = None,
    images: str | Path | None = None,
    exif: Literal["auto", "apply", "ignore"] = "auto",
    crowds_as_objects: bool = False,
) -> dict[str, Any]:
    """Write a model for ONNX Runtime or OpenVINO, if it proves to be the same there.

    The options and the result are those of `foveal export --json`. `network` is as in `load`.
    """
    runtime = _runtime_named(to)
    allowed_drop = _allowed_drop(max_drop, int8, data is not None)
    path = destination(Path(out).expanduser(), runtime)
    detector, card = _exportable(model, network)
    source = Predictor(detector, torch.device("cpu"))
    result: dict[str, Any] = {"path": str(path)}
    train = val = None
    if data is not None:
        dataset = read_dataset(
            os.fspath(data), format=format, images=images, exif=exif, crowds_as_objects=crowds_as_objects
        )
        announce(dataset.findings)
        train, val = _splits(dataset, os.fspath(data), card, int8)
        result["source"] = _score("the source", Model(source, card), val, data)
    probes = list(generated_probes(card) if val is None else views_of(val, PROBES, card))
    description = Description.of(msgspec.structs.replace(card, scores={}), detector, "int8" if int8 else "fp32")
    with staged(path, runtime) as draft:
        graph = _graph(detector, card, runtime, train, draft)
        _write(graph, description, runtime, draft)
        exported = Exported(runtime, draft, device)
        result["agreement"] = require_agreement(source, exported, probes, QUANTISED if int8 else EXACT, card.threshold)
        if data is not None and val is not None:
            result["exported"] = _score("the export", Model(exported, card), val, data)
            require_same_ap(result["source"], result["exported"], allowed_drop)
            scored = msgspec.structs.replace(card, scores=result["exported"])
            _write(graph, msgspec.structs.replace(description, card=scored), runtime, draft)
        result["bytes"] = {
            "source": sum(tensor.nbytes for tensor in detector.state_dict().values()),
            "exported": sum(file.stat().st_size for file in runtime.files(draft)),
        }
        runners = {"source": source, "exported": exported}
        result["latency_ms"] = {side: _latency(runner, probes[0], card.threshold) for side, runner in runners.items()}
    return result


def _runtime_named(name: str) -> type[Runtime]:
    runtimes = {runtime.name: runtime for runtime in RUNTIMES}
    if name not in runtimes:
        raise InputError(f"Foveal cannot export to {name!r}", suggest(name, runtimes))
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, name)
    runtimes[name].library()
    return runtimes[name]


def _allowed_drop(max_drop: float | None, int8: bool, has_data: bool) -> float:
    if not has_data and (int8 or max_drop is not None):
        cause = "--int8 needs images to calibrate on" if int8 else "--max-drop needs labelled images to score"
        raise InputError(cause, "Name the model's data set with --data.")
    if max_drop is None:
        return _MAX_INT8_DROP if int8 else _MAX_DROP
    if not 0 <= max_drop <= 1:
        raise InputError(f"--max-drop is {max_drop}", "Give a fall in AP from 0 to 1, such as 0.01.")
    return max_drop


def _exportable(model: str | os.PathLike[str], network: Detector | None) -> tuple[Detector, ModelCard]:
    if isinstance(model, Model):
        raise InputError("a loaded model cannot be exported", "Pass the run or the file that it came from.")
    detector, card = open_model(model, network)
    if isinstance(detector, BoxesOnly):
        raise InputError(NO_DETECTOR, "Export the detector, and name this run as the export's --tracker.", model)
    if type(detector).candidates is Detector.candidates:
        remedy = "Export one of Foveal's own families, or define `candidates` in a class of your own."
        raise InputError(f"is a {card.architecture.name} model, whose decoding cannot be put in a graph", remedy, model)
    if detector.tracker is None:
        return detector, card
    warn("The learned tracker is not exported: the export holds the detector, and tracks with ByteTrack.")
    replace = msgspec.structs.replace
    architecture = replace(card.architecture, tracker=None)
    tuning = card.tracking and replace(card.tracking, winner="bytetrack", learned={})
    return detector, replace(card, task=architecture.task, architecture=architecture, tracking=tuning)


def _splits(dataset: Dataset, source: str, card: ModelCard, calibrates: bool) -> tuple[Split | None, Split]:
    """The images to calibrate on, if any are needed, and those to score."""
    val = scoring_split(dataset, "val", source, val=card.validated_on)[1].with_white_level_of(card.decoding)
    if not len(val.boxes):
        raise InputError("has no objects in its validation split", "Name a labelled set.", source)
    if calibrates and training_split(dataset)[0] == "val":
        warn("The set has no training split, so INT8 is calibrated on images that it is then scored on.")
    train = train_and_val(dataset, val=card.validated_on)[0].with_white_level_of(card.decoding) if calibrates else None
    return train, with_class_named(val, card.classes.names)


def _score(name: str, model: Model, val: Split, data: str | os.PathLike[str]) -> Metrics:
    note(f"Scoring {name} on {counted(len(val), 'validation image')}.")
    return score_split(val, list(found_in_split(model, val, os.fspath(data))), False)


def _graph(
    detector: Detector, card: ModelCard, runtime: type[Runtime], calibration: Split | None, path: Path
) -> "ModelProto":
    from foveal.deploy.graph import trace  # These need the extra, which has been found by now.
    from foveal.deploy.quantising import quantised

    note(f"Tracing {card.architecture.name} at {card.preparation.size[1]} x {card.preparation.size[0]} px.")
    graph = trace(detector)
    if calibration is None:
        return graph
    note(f"Calibrating on {counted(min(len(calibration), _CALIBRATION_IMAGES), 'training image')}.")
    prepared = map(card.preparation.prepare, views_of(calibration, _CALIBRATION_IMAGES, card))
    with writing(path):
        return quantised(graph, prepared, runtime.needs_integer_outputs, path.with_name("quantised.onnx"))


def _write(graph: "ModelProto", description: Description, runtime: type[Runtime], path: Path) -> None:
    from onnx.helper import set_model_props

    set_model_props(graph, {KEY: (text := description.to_text())})
    with writing(path):
        runtime.write(graph.SerializeToString(), text, path)


def _latency(runner: Runner, image: Pixels, threshold: float) -> float:
    """The median milliseconds from one image's pixels to its objects, over about a second."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
        started = time.perf_counter()
        next(runner.stream([image], threshold, limit=None))
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
