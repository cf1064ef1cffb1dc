"""`foveal.export`."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import torch

from foveal.api.evaluate import evaluate
from foveal.api.model import Model
from foveal.api.sources import open_model
from foveal.api.splits import train_and_val
from foveal.core.arrays import Pixels
from foveal.core.card import ModelCard
from foveal.core.errors import FovealError, InputError, suggest
from foveal.core.files import writing
from foveal.core.messages import counted, note, warn
from foveal.core.preparation import resize
from foveal.data.dataset import Split
from foveal.data.reading import read_dataset
from foveal.data.scenes import generate_clip
from foveal.deploy.description import KEY, Description
from foveal.deploy.exported import Exported
from foveal.deploy.gate import EXACT, PROBES, QUANTISED, agreement
from foveal.deploy.placing import destination, staged
from foveal.deploy.runtimes import RUNTIMES, Runtime, require
from foveal.inference.predictor import Predictor
from foveal.inference.runner import Runner
from foveal.models.detector import Detector
from foveal.models.motip.boxes_only import NO_DETECTOR, BoxesOnly

_MAX_DROP, _MAX_INT8_DROP = 0.005, 0.02
_CALIBRATION_IMAGES = 128
_NOTHING_WRITTEN = "Nothing was written."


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
    reading: dict[str, Any] = {"format": format, "images": images, "exif": exif, "crowds_as_objects": crowds_as_objects}
    result: dict[str, Any] = {"path": str(path)}
    if data is None:
        calibration, probes = None, list(_generated_scenes(card))
    else:
        train, val = (
            split.with_white_level_of(card.decoding)
            for split in train_and_val(read_dataset(os.fspath(data), **reading))
        )
        calibration, probes = train if int8 else None, [_fitted(image, card) for image in _spread(val, PROBES, card)]
        score = partial(evaluate, data=data, split="val", **reading)
        result["source"] = score(Model(source, card))
    with staged(path, runtime) as draft:
        _write(source.detector, card, runtime, calibration, draft)
        exported = Exported(runtime, draft, device)
        result["agreement"] = _require_agreement(source, exported, probes, int8, card.threshold)
        if data is not None:
            result["exported"] = score(Model(exported, card))
            _require_same_ap(result["source"], result["exported"], allowed_drop)
        sizes = (
            sum(tensor.nbytes for tensor in detector.state_dict().values()),
            sum(file.stat().st_size for file in runtime.files(draft)),
        )
        result["bytes"] = dict(zip(("source", "exported"), sizes, strict=True))
        result["latency_ms"] = _latencies({"source": source, "exported": exported}, probes[0], card.threshold)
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
    scores = {name: part for name, part in card.scores.items() if name not in ("tracking", "trackers")}
    return detector, replace(card, task=architecture.task, architecture=architecture, tracking=tuning, scores=scores)


def _generated_scenes(card: ModelCard) -> Iterator[Pixels]:
    height, width = card.preparation.size
    for seed in range(PROBES):
        scene, _ = next(generate_clip(np.random.default_rng(seed), min(max(height, width, 64), 320)))
        yield resize(scene, height, width)


def _spread(split: Split, most: int, card: ModelCard) -> Iterator[Pixels]:
    """Images from all over the split, as the model sees them: for a tiled one, the tile around an object."""
    for index in np.unique(np.linspace(0, len(split) - 1, most).astype(int)).tolist():
        image, boxes = split.image(index), split.objects(index).boxes
        if tile := getattr(card, "tile", None):
            centre = boxes[index % len(boxes)].reshape(2, 2).mean(axis=0) if len(boxes) else np.zeros(2)
            left, top = np.minimum(centre - tile / 2, np.array(image.shape[1::-1]) - tile).clip(min=0).astype(int)
            image = image[top : top + tile, left : left + tile].copy()
        yield image


def _fitted(image: Pixels, card: ModelCard) -> Pixels:
    return resize(image, *card.preparation.fitted_size(*image.shape[:2]))


def _write(detector: Detector, card: ModelCard, runtime: type[Runtime], calibration: Split | None, path: Path) -> None:
    from foveal.deploy.graph import trace  # These need the extra, which has been found by now.
    from foveal.deploy.quantising import quantised

    note(f"Tracing {card.architecture.name} at {card.preparation.size[1]} x {card.preparation.size[0]} px.")
    graph = trace(detector)
    with writing(path):
        if calibration is not None:
            note(f"Calibrating on {counted(min(len(calibration), _CALIBRATION_IMAGES), 'training image')}.")
            prepared = map(card.preparation.prepare, _spread(calibration, _CALIBRATION_IMAGES, card))
            graph = quantised(graph, prepared, runtime.needs_integer_outputs, path.with_name("quantised.onnx"))
        description = Description(
            card=card,
            max_objects=detector.max_objects,
            mask_span=detector.mask_span if detector.mask_head else None,
            precision="fp32" if calibration is None else "int8",
        ).to_text()
        graph.metadata_props.add(key=KEY, value=description)
        runtime.write(graph.SerializeToString(), description, path)


def _require_agreement(
    source: Runner, exported: Runner, probes: Sequence[Pixels], int8: bool, threshold: float
) -> dict[str, Any]:
    tolerance = QUANTISED if int8 else EXACT
    found = agreement(source, exported, probes, tolerance, threshold)
    if found.share < tolerance.share:
        cause = f"the export differs from its source: {found.share:.1%} of {counted(found.objects, 'object')} agree"
        remedy = (
            "Export without --int8, or train for longer." if int8 else "Try the other format, or upgrade the runtime."
        )
        raise FovealError(f"{cause} ({tolerance}), and {tolerance.share:.0%} must", f"{_NOTHING_WRITTEN} {remedy}")
    return found._asdict() | {
        "tolerance": {name: getattr(tolerance, name) for name in ("box_iou", "score_logit", "mask_iou", "share")}
    }


def _require_same_ap(source: dict[str, Any], exported: dict[str, Any], allowed_drop: float) -> None:
    for part, name in (("bbox", "AP"), ("segm", "mask AP")):
        before, after = (metrics.get(part, {}).get("AP") or 0.0 for metrics in (source, exported))
        if before - after > allowed_drop:
            cause = f"the export's {name} falls from {before:.3f} to {after:.3f}, by more than {allowed_drop}"
            raise FovealError(cause, f"{_NOTHING_WRITTEN} To accept the fall, raise --max-drop.")


def _latencies(runners: dict[str, Runner], image: Pixels, threshold: float) -> dict[str, float]:
    """The median milliseconds from one image's pixels to its objects, over about a second."""
    medians = {}
    for name, runner in runners.items():
        times: list[float] = []
        while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
            started = time.perf_counter()
            next(runner.stream([image], threshold))
            times.append(time.perf_counter() - started)
        medians[name] = 1000 * statistics.median(times)
    return medians
