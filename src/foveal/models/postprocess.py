"""From many candidates, each a box with class scores, to a few objects."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from foveal.core.instances import Instances
from foveal.core.limits import CANDIDATES_PER_OBJECT, LOW_CONFIDENCE, THINNING

USUAL_LIMIT = 300
"""Of an image's objects, where the threshold is too low to bound them."""


class Selected(NamedTuple):
    """N objects, by falling confidence."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor
    sources: Tensor
    """(N,) the point or query that gave each."""

    def instances(self) -> Instances:
        boxes, classes, scores = (column.numpy(force=True) for column in self[:3])
        return Instances(boxes, classes, scores)

    def first(self, count: int | None) -> "Selected":
        return Selected(*(column[:count] for column in self))

    def thinned(self, limit: int | None) -> "Selected":
        """For a costly head: past a third of the limit, low-confidence objects are left out."""
        return self.first(limit and max(limit // THINNING, int((self.scores >= LOW_CONFIDENCE).sum())))


def nms(boxes: Tensor, scores: Tensor, min_score: float, max_iou: float, limit: int | None) -> Selected:
    """Non-maximum suppression within each class, for one image's (P, 4) boxes with (P, K) scores."""
    # Points are filtered before pairs are ranked: at a user's threshold, next to none are left.
    usable = ((scores.amax(dim=1) >= min_score) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)).nonzero()[:, 0]
    scores, class_count = scores[usable], scores.shape[1]
    count = int((scores >= min_score).sum())
    scores, pairs = scores.flatten().topk(count if limit is None else min(count, CANDIDATES_PER_OBJECT * limit))
    points, classes = usable[pairs // class_count], pairs % class_count
    kept = batched_nms(boxes[points], scores, classes, max_iou)[:limit]
    return Selected(boxes[points[kept]], classes[kept], scores[kept], points[kept])


def top_k(boxes: Tensor, scores: Tensor, min_score: float, limit: int | None) -> list[Selected]:
    """With no NMS, from (B, Q, 4) boxes in pixels and (B, Q, K) scores. A query may repeat."""
    has_area = (boxes[..., 2:] > boxes[..., :2]).all(dim=2, keepdim=True)
    limit = limit or int((scores >= min_score).sum(dim=(1, 2)).max())
    best, pairs = scores.detach().where(has_area, -1).flatten(1).topk(min(limit, scores[0].numel()))
    queries, classes = pairs // scores.shape[2], pairs % scores.shape[2]
    chosen = torch.take_along_dim(boxes.detach(), queries[..., None], dim=1)
    usable = best >= min_score
    columns = [column.cpu() for column in (chosen, classes, best, queries)]
    return [Selected(*(column[image, kept] for column in columns)) for image, kept in enumerate(usable.cpu())]
