"""From a box and class scores at every point to a few objects."""

from torch import Tensor
from torchvision.ops import batched_nms

from foveal.models.picked import Picked

MAX_CANDIDATES = 3000
"""(Point, class) pairs that enter suppression, whose cost grows with the square of their number."""


def survivors(boxes: Tensor, scores: Tensor, min_score: float, max_iou: float, max_objects: int) -> Picked:
    """Non-maximum suppression within each class, for one image's (P, 4) boxes with (P, K) scores."""
    # Points are filtered before pairs are ranked: at a user's threshold, next to none are left.
    usable = ((scores.amax(dim=1) >= min_score) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)).nonzero()[:, 0]
    scores, class_count = scores[usable], scores.shape[1]
    scores, pairs = scores.flatten().topk(min(MAX_CANDIDATES, int((scores >= min_score).sum())))
    points, classes = usable[pairs // class_count], pairs % class_count
    kept = batched_nms(boxes[points], scores, classes, max_iou)[:max_objects]
    return Picked(boxes[points[kept]], classes[kept], scores[kept], points[kept])
