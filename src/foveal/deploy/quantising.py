"""INT8, as pairs of quantising and dequantising operators in the graph, which runtimes turn into integer kernels."""

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_static

from foveal.deploy.tracing import quietly
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.description import feed

_BETWEEN_CONVOLUTIONS = ["Relu", "Add", "MaxPool", "Concat"]


def quantised(model: onnx.ModelProto, images: Iterable[Pixels], outputs_too: bool, scratch: Path) -> onnx.ModelProto:
    """Each tensor's range is the mean of its ranges over the prepared `images`, so that one odd image sets none."""
    kinds = ["Conv", *_BETWEEN_CONVOLUTIONS] if outputs_too else ["Conv"]
    options = {"CalibMovingAverage": True, "OpTypesToExcludeOutputQuantization": [] if outputs_too else kinds}
    feeds = (feed(image[None], 1.0) for image in images)
    with quietly():
        quantize_static(
            model,
            scratch,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=kinds,
            nodes_to_quantize=[node.name for node in _trunk(model.graph) if node.op_type in kinds],
            per_channel=True,
            # Processors without VNNI overflow when they add products of 8-bit weights, so those keep to 7.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            extra_options=options,
        )
    return onnx.load_model_from_string(scratch.read_bytes())


def _trunk(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that lead to another layer before anything is ranked. The layers that give boxes, scores and masks
    cost little and are the most easily hurt, so they stay in floating point."""
    ranked: set[str] = set()
    for node in graph.node:
        if node.op_type == "TopK" or ranked.intersection(node.input):
            ranked.update(node.output)
    needed: set[str] = set()
    trunk = []
    for node in reversed(graph.node):
        if ranked.intersection(node.output):
            continue
        if leads_on := bool(needed.intersection(node.output)):
            trunk.append(node)
        if leads_on or node.op_type == "Conv":
            needed.update(node.input)
    return trunk
