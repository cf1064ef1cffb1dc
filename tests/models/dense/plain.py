"""The assigners as their papers state them: one image, one object and one point at a time, in Python's floats.

Each takes (P, K) logits or scores, (P, 4) boxes, (P, 2) points, (P,) strides and a list of (box, class), and gives
{point: (object, quality)}.
"""

from collections import defaultdict
from math import atan, dist, exp, floor, log, pi, sqrt


def sigmoid(logit):
    return 1 / (1 + exp(-logit))


def cross_entropy(chance, target):
    return -target * log(chance) - (1 - target) * log(1 - chance)


def quality_focal(logit, target):
    return cross_entropy(sigmoid(logit), target) * (target - sigmoid(logit)) ** 2


def area(box):
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def hull(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def shared_area(a, b):
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a, b):
    return shared_area(a, b) / (area(a) + area(b) - shared_area(a, b))


def giou(a, b):
    return iou(a, b) - 1 + (area(a) + area(b) - shared_area(a, b)) / area(hull(a, b))


def ciou(a, b):
    around = hull(a, b)
    v = 4 / pi**2 * (atan((a[2] - a[0]) / (a[3] - a[1])) - atan((b[2] - b[0]) / (b[3] - b[1]))) ** 2
    return iou(a, b) - (dist(centre(a), centre(b)) / dist(around[:2], around[2:])) ** 2 - v * v / (1 - iou(a, b) + v)


def inside(point, box):
    return box[0] < point[0] < box[2] and box[1] < point[1] < box[3]


def dynamic_k(objects, candidates, boxes, cost, pool):
    takers = defaultdict(list)
    for index, (box, _) in enumerate(objects):
        k = max(1, floor(sum(sorted((iou(box, boxes[point]) for point in candidates), reverse=True)[:pool])))
        for point in sorted(candidates, key=lambda point: cost(index, point))[:k]:
            takers[point].append(index)
    owners = {
        point: some[0] if len(some) == 1 else min(range(len(objects)), key=lambda index: cost(index, point))
        for point, some in takers.items()
    }
    return {point: (owner, iou(objects[owner][0], boxes[point])) for point, owner in owners.items()}


def simota(scores, boxes, points, strides, objects):
    def near(box, point):
        return all(abs(a - b) < 1.5 * strides[point] for a, b in zip(points[point], centre(box), strict=True))

    def cost(index, point):
        box, kind = objects[index]
        classes = sum(cross_entropy(sqrt(score), other == kind) for other, score in enumerate(scores[point]))
        return classes - 3 * log(iou(box, boxes[point]) + 1e-8) + (0 if near(box, point) else 1e6)

    candidates = [point for point in range(len(points)) if any(near(box, point) for box, _ in objects)]
    return dynamic_k(objects, candidates, boxes, cost, pool=10)


def soft_label(logits, boxes, points, strides, objects):
    def cost(index, point):
        box, kind = objects[index]
        overlap = iou(box, boxes[point])
        classes = sum(quality_focal(logit, overlap * (other == kind)) for other, logit in enumerate(logits[point]))
        return classes - 3 * log(overlap + 1e-7) + 10 ** (dist(points[point], centre(box)) / strides[point] - 3)

    candidates = [point for point in range(len(points)) if any(inside(points[point], box) for box, _ in objects)]
    return dynamic_k(objects, candidates, boxes, cost, pool=13)


def task_aligned(logits, boxes, points, strides, objects):
    u = [
        [max(0, ciou(box, guess)) if inside(point, box) else 0 for point, guess in zip(points, boxes, strict=True)]
        for box, _ in objects
    ]
    t = [
        [sigmoid(logits[point][kind]) ** 0.5 * overlap**6 for point, overlap in enumerate(row)]
        for row, (_, kind) in zip(u, objects, strict=True)
    ]
    takers = defaultdict(list)
    for index, row in enumerate(t):
        for point in sorted(range(len(points)), key=lambda point: -row[point])[:10]:
            if row[point] > 0:
                takers[point].append(index)
    owners = {
        point: some[0] if len(some) == 1 else max(range(len(objects)), key=lambda index: u[index][point])
        for point, some in takers.items()
    }
    found = {}
    for point, owner in owners.items():
        own = [other for other in owners if owners[other] == owner]
        best_u, best_t = (max(values[owner][other] for other in own) for values in (u, t))
        found[point] = owner, t[owner][point] * best_u / (best_t + 1e-9)
    return found


def run(assigner, classes, boxes, grid, targets):
    """A plain assigner's result for each image of a batch of tensors."""
    return [
        assigner(
            classes[image].tolist(),
            boxes[image].tolist(),
            grid.points.tolist(),
            grid.strides.tolist(),
            list(zip(targets.boxes[image, :count].tolist(), targets.classes[image, :count].tolist(), strict=True)),
        )
        for image, count in enumerate(targets.counts)
    ]
