"""Exports a detector, and proves that the export is the same as its source."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from foveal.core.card import ModelCard
from foveal.core.errors import InputError, suggest
from foveal.core.files import PathLike, writing
from foveal.core.messages import counted, note, warn
from foveal.deploy import ncnn_graph
from foveal.deploy.parity_check import EXACT, PROBES, QUANTISED, require_agreement, require_same_ap
from foveal.deploy.placing import staged
from foveal.deploy.probes import generated_probes, views_of
from foveal.geometry.arrays import Pixels
from foveal.inference.evaluation import found_in_split, split_to_score
from foveal.inference.exports.description import KEY, Description
from foveal.inference.exports.ncnn_runtime import Ncnn
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtime import Runtime, require
from foveal.inference.exports.runtimes import RUNTIMES, GraphRuntime
from foveal.inference.model import Model
from foveal.inference.predictor import Predictor
from foveal.inference.runner import Runner
from foveal.labels.dataset import Split
from foveal.labels.findings import announce
from foveal.labels.options import DataOptions
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import train_and_val, training_split, with_class_named
from foveal.metrics.detection import Metrics
from foveal.metrics.splits import score_split
from foveal.models.detector import Detector
from foveal.models.opening import open_detector

_CALIBRATION_IMAGES = 128


class ExportSplits(NamedTuple):
    source: str
    val: Split
    calibration: Split | None
    """None unless the export is quantised to INT8."""


def export_detector(
    detector: Detector,
    card: ModelCard,
    runtime: type[Runtime],
    path: Path,
    splits: ExportSplits | None,
    allowed_drop: float,
    device: str | None,
) -> dict[str, Any]:
    """Returns what `foveal export --json` prints. Nothing is written if a check fails."""
    source = Predictor(detector, torch.device("cpu"))
    result: dict[str, Any] = {"path": str(path)}
    int8 = splits is not None and splits.calibration is not None
    if splits:
        result["source"] = _score("the source", Model(source, card), splits)
    probes = list(views_of(splits.val, PROBES, card) if splits else generated_probes(card))
    description = Description.of(replace(card, scores={}), detector, "int8" if int8 else "fp32")
    with staged(path, runtime) as draft:
        note(f"Tracing {card.architecture.name} at {card.preparation.size[1]} x {card.preparation.size[0]} px.")
        if issubclass(runtime, GraphRuntime):
            save = _graph_saver(detector, description, runtime, splits.calibration if splits else None, draft)
        else:
            save = _ncnn_saver(detector, description, draft)
        with writing(draft):
            save(description.card)
        exported = Exported(runtime, draft, device)
        result["agreement"] = require_agreement(source, exported, probes, QUANTISED if int8 else EXACT, card.thresholds)
        if splits:
            result["exported"] = _score("the export", Model(exported, card), splits)
            require_same_ap(result["source"], result["exported"], allowed_drop)
            with writing(draft):
                save(replace(card, scores=result["exported"]))
        result["bytes"] = {
            "source": sum(tensor.nbytes for tensor in detector.state_dict().values()),
            "exported": sum(file.stat().st_size for file in runtime.files(draft)),
        }
        runners = {"source": source, "exported": exported}
        result["latency_ms"] = {
            side: _latency(runner, probes[0], card.thresholds.lowest) for side, runner in runners.items()
        }
    return result


def runtime_named(name: str, int8: bool) -> type[Runtime]:
    runtimes = {runtime.name: runtime for runtime in RUNTIMES}
    if name not in runtimes:
        raise InputError(f"Foveal cannot export to {name!r}", suggest(name, runtimes))
    if int8 and not issubclass(runtimes[name], GraphRuntime):
        cause = f"--int8 is not for {name}, whose Python package has no quantiser"
        raise InputError(cause, "Leave it out, or export with --to onnx, which also runs on ARM.")
    for module in runtimes[name].converters:
        require(module, name)
    runtimes[name].library()
    return runtimes[name]


def exportable(model: PathLike, network: Detector | None) -> tuple[Detector, ModelCard]:
    if isinstance(model, Model):
        raise InputError("a loaded model cannot be exported", "Pass the run or the file that it came from.")
    detector, card = open_detector(model, network, "Export the detector, and name this run as the export's --tracker.")
    if type(detector).candidates is Detector.candidates:
        remedy = "Export one of Foveal's own families, or define `candidates` in a class of your own."
        raise InputError(f"is a {card.architecture.name} model, whose decoding cannot be put in a graph", remedy, model)
    if card.preparation.fit == "within":
        cause = "takes each image in its own shape, and an export's input has one shape"
        raise InputError(cause, "Fine-tune it with `foveal train`, which fixes the shape, and export that run.", model)
    if detector.tracker is None:
        return detector, card
    warn("The learned tracker is not exported: the export holds the detector, and tracks with ByteTrack.")
    architecture = replace(card.architecture, tracker=None)
    tuning = card.tracking and replace(card.tracking, winner="bytetrack", learned={})
    return detector, replace(card, task=architecture.task, architecture=architecture, tracking=tuning)


def read_splits(source: str, options: DataOptions, card: ModelCard, calibrates: bool) -> ExportSplits:
    dataset = read_dataset(source, **options)
    announce(dataset.findings)
    val = split_to_score(dataset, "val", source, card)[1]
    if not len(val.boxes):
        raise InputError("has no objects in its validation split", "Name a labelled set.", source)
    if calibrates and training_split(dataset)[0] == "val":
        warn("The set has no training split, so INT8 is calibrated on images that it is then scored on.")
    train = train_and_val(dataset, val=card.validated_on)[0].with_white_level_of(card.decoding) if calibrates else None
    return ExportSplits(source, with_class_named(val, card.classes.names), train)


def _score(name: str, model: Model, splits: ExportSplits) -> Metrics:
    note(f"Scoring {name} on {counted(len(splits.val), 'validation image')}.")
    return score_split(splits.val, list(found_in_split(model, splits.val, splits.source)), False, model.card)


def _graph_saver(
    detector: Detector, description: Description, runtime: type[GraphRuntime], calibration: Split | None, path: Path
) -> Callable[[ModelCard], None]:
    """Converts once. The function that it returns writes the export with a card, which gains scores later."""
    from onnx.helper import set_model_props  # These need the extra, which has been found by now.

    from foveal.deploy.graph import trace
    from foveal.deploy.quantising import quantised

    graph, card = trace(detector), description.card
    if calibration is not None:
        note(f"Calibrating on {counted(min(len(calibration), _CALIBRATION_IMAGES), 'training image')}.")
        prepared = list(map(card.preparation.prepare, views_of(calibration, _CALIBRATION_IMAGES, card)))
        with writing(path):
            graph = quantised(graph, prepared, runtime.needs_integer_outputs, path.with_name("quantised.onnx"))

    def save(card: ModelCard) -> None:
        set_model_props(graph, {KEY: (text := replace(description, card=card).to_text())})
        runtime.write(graph.SerializeToString(), text, path)

    return save


def _ncnn_saver(detector: Detector, description: Description, path: Path) -> Callable[[ModelCard], None]:
    described = ncnn_graph.convert(detector, description, path)
    return lambda card: Ncnn.describe(replace(described, card=card), path)


def _latency(runner: Runner, image: Pixels, threshold: float) -> float:
    """The median milliseconds from one image's pixels to its objects, over about a second."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
        started = time.perf_counter()
        next(runner.stream([image], threshold, limit=None))
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
