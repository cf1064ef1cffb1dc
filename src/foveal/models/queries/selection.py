"""From every query's box and scores to a few objects, with no suppression."""

import torch
from torch import Tensor

from foveal.core.instances import Instances
from foveal.models.picked import Picked


def best_pairs(scores: Tensor, limit: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (B, limit) scores, queries and classes of the highest of (B, Q, K) scores. A query may repeat."""
    _, query_count, class_count = scores.shape
    best, pairs = scores.flatten(1).topk(min(limit, query_count * class_count))
    return best, pairs // class_count, pairs % class_count


def select(boxes: Tensor, scores: Tensor, min_score: float, max_objects: int) -> list[Instances]:
    """Each image's surest objects, from (B, Q, 4) boxes in pixels and (B, Q, K) scores."""
    return [picked.instances() for picked in surest(boxes, scores, min_score, max_objects)]


def surest(boxes: Tensor, scores: Tensor, min_score: float, max_objects: int) -> list[Picked]:
    """The same, with the query that gave each object."""
    has_area = (boxes[..., 2:] > boxes[..., :2]).all(dim=2, keepdim=True)
    best, queries, classes = best_pairs(scores.detach().where(has_area, -1), max_objects)
    chosen = torch.take_along_dim(boxes.detach(), queries[..., None], dim=1)
    usable = best >= min_score
    columns = [column.cpu() for column in (chosen, classes, best, queries)]
    return [Picked(*(column[image, kept] for column in columns)) for image, kept in enumerate(usable.cpu())]
