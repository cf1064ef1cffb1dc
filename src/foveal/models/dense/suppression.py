"""From a box and class scores at every point to a few objects."""

from torch import Tensor
from torchvision.ops import batched_nms

from foveal.core.instances import Instances

MAX_CANDIDATES = 3000
"""(Point, class) pairs that enter suppression, whose cost grows with the square of their number."""


def suppress(boxes: Tensor, scores: Tensor, min_score: float, max_iou: float, max_objects: int) -> list[Instances]:
    """Non-maximum suppression within each class, for (B, P, 4) boxes with (B, P, K) scores."""
    return [_suppress_image(*image, min_score, max_iou, max_objects) for image in zip(boxes, scores, strict=True)]


def _suppress_image(boxes: Tensor, scores: Tensor, min_score: float, max_iou: float, max_objects: int) -> Instances:
    # Points are filtered before pairs are ranked: at a user's threshold, next to none are left.
    usable = (scores.amax(dim=1) >= min_score) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    boxes, scores = boxes[usable], scores[usable]
    class_count = scores.shape[1]
    scores, pairs = scores.flatten().topk(min(MAX_CANDIDATES, int((scores >= min_score).sum())))
    boxes, classes = boxes[pairs // class_count], pairs % class_count
    kept = batched_nms(boxes, scores, classes, max_iou)[:max_objects]
    return Instances(boxes[kept].numpy(force=True), classes[kept].numpy(force=True), scores[kept].numpy(force=True))
