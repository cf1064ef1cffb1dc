"""INT8, as pairs of quantising and dequantising operators in the graph, which runtimes turn into integer kernels."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_static

from foveal.deploy.smoothing import smooth
from foveal.deploy.tracing import quietly
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.description import feed

_BETWEEN_CONVOLUTIONS = ["Relu", "Add", "MaxPool", "Concat"]
_SMOOTHING_IMAGES = 16


def quantised(model: onnx.ModelProto, images: Sequence[Pixels], outputs_too: bool, scratch: Path) -> onnx.ModelProto:
    """Each tensor's range is the mean of its ranges over the prepared `images`, so that one odd image sets none."""
    graph = model.graph
    nodes = _before_ranking(graph)
    trunk, constants = _leading_to("Conv", nodes), {tensor.name for tensor in graph.initializer}
    chosen = [node for node in trunk if node.op_type == "Conv"] + (_joints(trunk) if outputs_too else [])
    blocks = _leading_to("LayerNormalization", nodes)
    if linear := [node for node in blocks if node.op_type == "MatMul" and node.input[1] in constants]:
        smooth(model, linear, images[:: -(-len(images) // _SMOOTHING_IMAGES)])
    unquantised_outputs = ["MatMul"] if outputs_too else ["MatMul", "Conv"]
    feeds = (feed(image[None], 1.0) for image in images)
    with quietly():
        quantize_static(
            model,
            scratch,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "MatMul", *(_BETWEEN_CONVOLUTIONS if outputs_too else [])],
            nodes_to_quantize=[node.name for node in (*chosen, *linear)],
            per_channel=True,
            # Processors without VNNI overflow when they add products of 8-bit weights, so those keep to 7.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True, "OpTypesToExcludeOutputQuantization": unquantised_outputs},
        )
    return onnx.load_model_from_string(scratch.read_bytes())


def _before_ranking(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that see neither selected objects nor regions cut from a map."""
    later: set[str] = set()
    for node in graph.node:
        if node.op_type in ("TopK", "RoiAlign") or later.intersection(node.input):
            later.update(node.output)
    return [node for node in graph.node if later.isdisjoint(node.output)]


def _leading_to(kind: str, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes that such a layer follows. The last layers, which give boxes, scores and masks, cost little and are
    the most easily hurt, so they stay in floating point."""
    needed: set[str] = set()
    found = []
    for node in reversed(nodes):
        if leads_on := bool(needed.intersection(node.output)):
            found.append(node)
        if leads_on or node.op_type == kind:
            needed.update(node.input)
    return found[::-1]


def _joints(trunk: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes whose every input is in integers already. A transformer's sums are not, and must not be."""
    integers: set[str] = set()
    joints = []
    for node in trunk:
        if is_joint := node.op_type in _BETWEEN_CONVOLUTIONS and integers.issuperset(node.input):
            joints.append(node)
        if is_joint or node.op_type == "Conv":
            integers.update(node.output)
    return joints
