"""Generated scenes, and a plain loop, for detectors with queries."""

import numpy as np
import torch

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.metrics.coco import coco_scores
from foveal.metrics.matching import match
from foveal.models.detector import Targets


def scenes(count, seed=0, height=64, width=64):
    """Pixels, and their objects: one or two rectangles, red for class 0 and green for class 1."""
    random = np.random.default_rng(seed)
    pixels, labels = random.integers(0, 60, (count, height, width, 3), np.uint8), []
    for image in pixels:
        boxes, classes = [], []
        for half in random.permutation(2)[: random.integers(1, 3)]:
            across, down = random.integers(16, 28), random.integers(16, 36)
            left, top = half * width // 2 + random.integers(width // 2 - across), random.integers(height - down)
            boxes.append([left, top, left + across, top + down])
            classes.append(random.integers(2))
            image[top : top + down, left : left + across, classes[-1]] = 230
        labels.append(Instances(np.array(boxes), np.array(classes)))
    return torch.from_numpy(pixels), labels


def losses_of(detector, pixels, labels):
    targets = Targets.pad(labels, pixels.device)
    return detector.losses(detector(detector.normalise(pixels), targets), targets)


def total(losses):
    return sum(loss.total / loss.count.clamp(min=1) for loss in losses.values())


def fit(detector, batches, rate):
    optimizer = torch.optim.AdamW(detector.parameters(), rate, fused=True)
    detector.train()
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 5, 3 * (1 - step / len(batches)))
        optimizer.zero_grad()
        total(losses_of(detector, *batch)).backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 0.1)
        optimizer.step()


@torch.no_grad()
def ap50(detector, pixels, labels):
    found = detector.decode(detector.eval()(detector.normalise(pixels)), 0)
    return coco_scores(match(labels, found), ClassMap.numbered(["red", "green"]))["AP50"]
