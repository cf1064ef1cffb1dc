"""Readies a transformer's linear layers for INT8, as in Xiao et al., "SmoothQuant" (2023).

A few channels of their inputs are tens of times as large as the rest, and would leave those a handful of levels. So
each channel is divided by a factor, and its weights are multiplied by the same, until both are equally uneven.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from foveal.geometry.arrays import Floats, Pixels
from foveal.inference.exports.description import feed
from foveal.inference.exports.runtimes import OnnxRuntime

_LEAST = 1e-4


def smooth(model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], images: Sequence[Pixels]) -> None:
    """In place, and with no change to the outputs. `layers` are the model's `MatMul` nodes with constant weights."""
    graph, tensors = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    readers: dict[str, list[onnx.NodeProto]] = {}
    for layer in layers:
        readers.setdefault(layer.input[0], []).append(layer)
    for name, peaks in zip(readers, _channel_peaks(model, list(readers), images), strict=True):
        weights = [numpy_helper.to_array(tensors[layer.input[1]]) for layer in readers[name]]
        factors = np.sqrt(peaks.clip(_LEAST) / np.abs(np.hstack(weights)).max(axis=1).clip(_LEAST))
        graph.initializer.append(numpy_helper.from_array(1 / factors, f"{name}_factors"))
        first = next(place for place, node in enumerate(graph.node) if name in node.input)
        graph.node.insert(first, helper.make_node("Mul", [name, f"{name}_factors"], [f"{name}_smooth"], f"{name}_mul"))
        for layer, own in zip(readers[name], weights, strict=True):
            layer.input[0] = f"{name}_smooth"
            tensors[layer.input[1]].CopyFrom(numpy_helper.from_array(own * factors[:, None], layer.input[1]))


def _channel_peaks(model: onnx.ModelProto, names: list[str], images: Sequence[Pixels]) -> list[Floats]:
    """For each of the (..., C) tensors named, the (C,) mean over images of each channel's largest magnitude."""
    outputs = model.graph.output
    outputs.extend(map(helper.make_empty_tensor_value_info, names))
    session = OnnxRuntime.session(model.SerializeToString(), ["CPUExecutionProvider"])
    del outputs[-len(names) :]
    peaks = [
        [
            np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)
            for values in session.run(names, feed(image[None], 1))
        ]
        for image in images
    ]
    return [np.mean(own, axis=0) for own in zip(*peaks, strict=True)]
