"""What both sides of a row share: sizes, generated inputs and the clock. Peers import it, so it needs no Foveal.

A side is a script, run as `python SIDE.py JOB.json`. It does one job and writes the figures over that file.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

CLASSES = 80
TRAINING = SimpleNamespace(size=320, batch=16, warm_up=2)
LOADING = SimpleNamespace(size=640, batch=16)
LOSS = SimpleNamespace(size=320, batch=16, objects=100)
DFINE = SimpleNamespace(size=640, batch=4, objects=10)
PREDICTION = SimpleNamespace(size=640, score=0.25)
SCORING = SimpleNamespace(objects=7, detections=100)
SCORING_THRESHOLD = 0.001


class Job(SimpleNamespace):
    """`name`, `device`, `threads`, `cpu_time`, a `scratch` folder, and whatever the row adds."""

    def now(self):
        if self.device.startswith("cuda") and "torch" in sys.modules:
            sys.modules["torch"].cuda.synchronize()
        return time.process_time() if self.cpu_time else time.perf_counter()

    def mean_seconds(self, work, warm_up=2):
        """Of `count` calls of `work(number)`, after some that are not timed."""
        for number in range(warm_up):
            work(number)
        started = self.now()
        for number in range(warm_up, warm_up + self.count):
            work(number)
        return (self.now() - started) / self.count


class EnoughSteps(BaseException):
    """Ends a trainer from inside a callback."""


class StepTimer:
    """Call it after each step of a real trainer. It stops the trainer once the job's `count` steps are timed."""

    def __init__(self, job):
        self.job, self.times = job, []

    def __call__(self, *_):
        self.times.append(self.job.now())
        if len(self.times) == TRAINING.warm_up + self.job.count:
            raise EnoughSteps

    @property
    def images_per_second(self):
        return TRAINING.batch * self.job.count / (self.times[-1] - self.times[TRAINING.warm_up - 1])


def random_batch(sizes):
    """(B, S, S, 3) pixels, (B, M, 4) centres and sides as shares of the input, and (B, M) classes."""
    random, shape = np.random.default_rng(0), (sizes.batch, sizes.objects)
    pixels = random.integers(256, size=(sizes.batch, sizes.size, sizes.size, 3), dtype=np.uint8)
    boxes = np.concatenate([random.uniform(0.2, 0.8, (*shape, 2)), random.uniform(0.05, 0.25, (*shape, 2))], axis=2)
    return pixels, boxes.astype(np.float32), random.integers(CLASSES, size=shape)


def random_detections(images):
    """True (I, M, 4) boxes and (I, M) classes, then boxes, classes and scores near them. Boxes are x, y, w, h."""
    random = np.random.default_rng(0)
    boxes = random.uniform(20, 250, (images, SCORING.objects, 4))
    classes = random.integers(CLASSES, size=(images, SCORING.objects))
    sources = np.arange(images)[:, None], random.integers(SCORING.objects, size=(images, SCORING.detections))
    found = boxes[sources] + random.uniform(-15, 15, (images, SCORING.detections, 4))
    scores = random.random(found.shape[:2], np.float32)
    # Eighths of a pixel are exact in fp32, so every scorer is given the very same boxes.
    return (boxes * 8).round() / 8, classes, (found * 8).round() / 8, classes[sources], scores


def images_in(data, split):
    return sorted((Path(data) / "images" / split).iterdir())


def serve(*jobs):
    file = Path(sys.argv[1])
    job = Job(**json.loads(file.read_text()))
    try:
        figures = {work.__name__: work for work in jobs}[job.name](job)
    except Exception as error:
        # A traceback would quote a peer's source, which is under another licence.
        sys.exit(f"{type(error).__name__}: {error}")
    file.write_text(json.dumps(figures))
