"""INT8 in a transformer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from foveal.deploy.quantising import quantised
from foveal.inference.exports.description import feed
from foveal.inference.exports.runtimes import GRAPH_RUNTIMES

WIDTH = 3 * 16


def block():
    """A linear layer between two norms, the first of which makes one channel a hundred times as large as the rest."""
    random = np.random.default_rng(0)
    gains, weights = np.where(np.arange(WIDTH) == 5, 100, 1), random.normal(size=(WIDTH, WIDTH))
    constants = {"gains": gains, "weights": weights / gains[:, None], "ones": np.ones(WIDTH)}
    tensors = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    tensors.append(numpy_helper.from_array(np.array([1, 8, WIDTH]), "shape"))
    nodes = [
        helper.make_node("Cast", ["images"], ["floats"], "cast", to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["floats", "shape"], ["tokens"], "reshape"),
        helper.make_node("LayerNormalization", ["tokens", "gains"], ["normed"], "first"),
        helper.make_node("MatMul", ["normed", "weights"], ["mixed"], "linear"),
        helper.make_node("LayerNormalization", ["mixed", "ones"], ["last"], "second"),
        helper.make_node("Add", ["last", "min_score"], ["result"], "add"),
    ]
    inputs = [("images", TensorProto.UINT8, (1, 8, 16, 3)), ("min_score", TensorProto.FLOAT, (1,))]
    *inputs, output = (helper.make_tensor_value_info(*own) for own in [*inputs, ("result", 1, (1, 8, WIDTH))])
    graph = helper.make_graph(nodes, "block", inputs, [output], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


@pytest.mark.parametrize("runtime", GRAPH_RUNTIMES)
def test_one_large_channel_leaves_the_others_their_precision(runtime, tmp_path):
    *images, unseen = np.random.default_rng(0).integers(256, size=(17, 8, 16, 3), dtype=np.uint8)
    small, results = quantised(block(), images, runtime.needs_integer_outputs, tmp_path / "scratch.onnx"), []
    assert [own.dims for own in small.graph.initializer if own.data_type == TensorProto.INT8].count([WIDTH] * 2) == 1
    onnx.checker.check_model(small)
    for name, model in (("whole", block()), ("small", small)):
        runtime.write(model.SerializeToString(), "", path := tmp_path / f"{name}{runtime.suffix}")
        results.append(runtime(path, "cpu")(feed(unseen[None], 0))["result"])
    assert 0 < np.abs(results[0] - results[1]).mean() < 0.04  # With no smoothing it is over 0.2.
