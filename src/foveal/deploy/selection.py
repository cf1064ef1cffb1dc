"""`Detector.select` as ONNX operators. B images, P candidates, K classes, C pairs of the two, N objects."""

from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18 as op
from torch import Tensor

from foveal.core.limits import CANDIDATES_PER_OBJECT, LOW_CONFIDENCE, THINNING

NO_NMS = 1.0
UNBOUNDED = 1 << 26
"""More than any network has candidates, with room to spare in the 32 bits that OpenVINO counts in."""
_INT, _FLOAT = TensorProto.INT64, TensorProto.FLOAT


@torch.library.custom_op("foveal::select", mutates_args=())
def select(
    boxes: Tensor, scores: Tensor, min_score: Tensor, max_iou: float, max_objects: int, thin: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's (B,) count of objects, and (B, N) sources, classes and scores. N is the largest count, or 1."""
    raise RuntimeError("this operator is only traced: `select_in_onnx` takes its place in the graph")


@select.register_fake
def _shapes(boxes: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # The tracer would stop to ask whether N is 1, though the graph that it writes is the same.
    shape = boxes.shape[0], torch.library.get_ctx().new_dynamic_size(min=2)
    counts, sources, classes = (boxes.new_empty(size, dtype=torch.int64) for size in (shape[:1], shape, shape))
    return counts, sources, classes, boxes.new_empty(shape)


def select_in_onnx(boxes: Any, scores: Any, min_score: Any, max_iou: float, max_objects: int, thin: bool) -> Any:
    """No tensor is ever empty, which some runtimes mishandle, and at a user's threshold all of them are small.

    A `min_score` of -N stands for a threshold of 0 and a `Detector.limit` of N, so that the graph needs no third input.
    """
    class_count, suppresses = scores.shape[2], max_iou < NO_NMS
    starts, ends = op.Split(boxes, axis=2, num_outputs=2)
    has_area = op.Greater(op.ReduceMin(op.Sub(ends, starts), _ints(2)), _float(0))
    scores = op.Flatten(op.Where(has_area, scores, _float(-1)))
    least = op.Max(min_score, _float(0))
    limit = op.Cast(op.Where(op.Less(min_score, _float(0)), op.Neg(min_score), _float(UNBOUNDED)), to=_INT)
    most = op.Min(limit, _ints(max_objects)) if suppresses or max_objects == UNBOUNDED else _ints(max_objects)
    candidates = op.Mul(limit, _ints(CANDIDATES_PER_OBJECT)) if suppresses else most
    scores, pairs = op.TopK(scores, _widest(op.Min(_count(op.GreaterOrEqual(scores, least)), candidates)))
    if suppresses:
        sources, classes = op.Div(pairs, _ints(class_count)), op.Mod(pairs, _ints(class_count))
        scores = op.Where(_nms(boxes, sources, classes, class_count, max_iou), scores, _float(-1))
    counts = op.Min(_count(op.GreaterOrEqual(scores, least)), most)
    if thin:
        confident = _count(op.GreaterOrEqual(scores, _float(LOW_CONFIDENCE)))
        counts = op.Min(counts, op.Max(confident, op.Div(limit, _ints(THINNING))))
    scores, order = op.TopK(scores, _widest(counts))
    pairs = op.GatherElements(pairs, order, axis=1)
    scores = op.Where(op.Less(_positions(scores), op.Unsqueeze(counts, _ints(1))), scores, _float(0))
    return counts, op.Div(pairs, _ints(class_count)), op.Mod(pairs, _ints(class_count)), scores


def _nms(boxes: Any, sources: Any, classes: Any, class_count: int, max_iou: float) -> Any:
    """(B, C) which of the pairs, by falling confidence, survive NMS within their class."""
    boxes = op.GatherND(boxes, op.Unsqueeze(sources, _ints(2)), batch_dims=1)
    # Ranks stand in for scores, so that the first pair survives even in an image with nothing in it.
    ranks = op.Cast(op.Sub(op.Shape(sources, start=1), _positions(sources)), to=_FLOAT)
    is_class = op.Equal(op.Unsqueeze(classes, _ints(1)), op.Unsqueeze(_ints(*range(class_count)), _ints(1)))
    ranks = op.Where(is_class, ranks, _float(0))
    chosen = op.NonMaxSuppression(boxes, ranks, op.Shape(sources, start=1), _float(max_iou), _float(0.5))
    places, shape = op.Gather(chosen, _ints(0, 2), axis=1), op.Shape(sources)
    marks = op.ScatterND(op.Expand(_float(0), shape), places, op.Expand(_float(1), op.Shape(places, end=1)))
    return op.Greater(marks, _float(0))


def _count(flags: Any) -> Any:
    return op.ReduceSum(op.Cast(flags, to=_INT), _ints(1), keepdims=0)


def _widest(counts: Any) -> Any:
    return op.Max(op.ReduceMax(counts), _ints(1))


def _positions(rows: Any) -> Any:
    return op.Range(op.Constant(value_int=0), op.Squeeze(op.Shape(rows, start=1)), op.Constant(value_int=1))


def _ints(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _float(value: float) -> Any:
    return op.Constant(value_floats=[float(value)])
