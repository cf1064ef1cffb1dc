"""A detector as one ONNX graph, from 8-bit pixels to objects."""

import onnx
import torch
from torch import Tensor, nn

from foveal.core.errors import FovealError, first_line
from foveal.deploy.selection import NO_NMS, UNBOUNDED, select, select_in_onnx
from foveal.deploy.tracing import for_tracing, quietly
from foveal.inference.exports.description import INPUTS, OUTPUTS
from foveal.models.detector import Detector
from foveal.models.heads.decoders import DROPPED

OPSET = 18


class _Whole(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        """(B, H, W, 3) prepared RGB images and a (1,) threshold give what `OUTPUTS` names, then each head's."""
        detector, heads = self.detector, self.detector.heads
        outputs = detector(detector.normalise(images))
        boxes, scores = detector.candidates(outputs)
        max_iou = NO_NMS if detector.max_iou is None else detector.max_iou
        max_objects, thin = detector.max_objects or UNBOUNDED, any(head.costly for head in heads)
        counts, sources, classes, scores = select(boxes, scores, min_score, max_iou, max_objects, thin)
        boxes = boxes.gather(1, sources[..., None].expand(-1, -1, 4))
        columns = [boxes, classes, scores]
        for head in heads:
            values = head.predict(outputs, slice(None), sources, boxes)
            if revised := head.revise(values, classes, scores):
                columns = [revised.boxes, classes, revised.scores, *columns[3:], revised.values]
                counts, columns = _reported(counts, columns, min_score)
            else:
                columns.append(values)
        return counts, *columns


def _reported(counts: Tensor, columns: list[Tensor], min_score: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The (B,) counts and (B, N, ...) columns by falling confidence again, after a head has revised the scores."""
    boxes, classes, scores, *others = columns
    kept = (scores >= min_score.relu()) & (torch.arange(scores.shape[1]) < counts[:, None])
    order = scores.where(kept, DROPPED).argsort(dim=1, descending=True)
    columns = [boxes, classes, scores.where(kept, 0), *others]
    rows = (order.view(*order.shape, *[1] * (column.ndim - 2)).expand_as(column) for column in columns)
    return kept.sum(dim=1), [column.gather(1, own) for column, own in zip(columns, rows, strict=True)]


def trace(detector: Detector) -> onnx.ModelProto:
    """Of a detector on the CPU, which is left as it is."""
    detector = for_tracing(detector)
    example = torch.zeros(2, *detector.preparation.size, 3, dtype=torch.uint8), torch.zeros(1)
    try:
        with quietly(), torch.no_grad():
            program = torch.onnx.export(
                _Whole(detector).eval(),
                example,
                input_names=INPUTS,
                output_names=[*OUTPUTS, *(head.geometry.field for head in detector.heads)],
                dynamic_shapes=({0: "batch"}, None),
                custom_translation_table={torch.ops.foveal.select.default: select_in_onnx},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = f"PyTorch cannot put this network into ONNX ({first_line(error.__cause__ or error)})"
        raise FovealError(cause, "Train with another backbone, or upgrade PyTorch.") from error
    assert program is not None
    return _tidied(program.model_proto)


def _tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the tracer's notes, which hold paths of the machine that it ran on."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    for output in graph.output[1:]:
        output.type.tensor_type.shape.dim[1].dim_param = "objects"
    return model
