"""Detections whose scores and errors are drawn at random, for tests of statistics."""

import numpy as np

from foveal import Instances


def detections(random, images, rates, skills, offsets, false_alarms=1.0):
    """The truth and the predictions of some images. The other arguments have an entry for each class.

    A class has `rates` objects in an image, whose logits lie `skills` above its false alarms' and `offsets` from 0.
    """
    count, truth, found = len(rates), [], []
    for _ in range(images):
        real = np.arange(count).repeat(random.poisson(rates))
        classes = np.concatenate([real, np.arange(count).repeat(random.poisson(false_alarms, count))])
        boxes = 20.0 * np.arange(len(classes))[:, None] + [0, 0, 10, 10]
        is_real = np.arange(len(classes)) < len(real)
        logits = random.normal(np.take(offsets, classes) + np.take(skills, classes) * (is_real - 0.5))
        truth.append(Instances(boxes[is_real], real))
        found.append(Instances(boxes, classes, 1 / (1 + np.exp(-logits))))
    return truth, found
