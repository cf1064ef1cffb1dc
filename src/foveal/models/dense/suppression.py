"""From a box and class scores at every point to a few objects."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from foveal.core.instances import Instances

MAX_CANDIDATES = 3000
"""(Point, class) pairs that enter suppression, whose cost grows with the square of their number."""


def suppress(boxes: Tensor, scores: Tensor, min_score: float, max_iou: float, max_objects: int) -> list[Instances]:
    """Non-maximum suppression within each class, for (B, P, 4) boxes with (B, P, K) scores."""
    class_count = scores.shape[2]
    top_scores, pairs = scores.flatten(1).topk(min(MAX_CANDIDATES, scores[0].numel()))
    points, classes = pairs // class_count, pairs % class_count
    top_boxes = torch.take_along_dim(boxes, points[..., None], dim=1)
    usable = (top_scores >= min_score) & (top_boxes[..., 2:] > top_boxes[..., :2]).all(dim=2)
    found = []
    for image, chosen in enumerate(usable):
        columns = top_boxes[image, chosen], classes[image, chosen], top_scores[image, chosen]
        kept = batched_nms(columns[0], columns[2], columns[1], max_iou)[:max_objects]
        found.append(Instances(*(column[kept].cpu().numpy() for column in columns)))
    return found
