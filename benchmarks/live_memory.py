"""The memory of `foveal.track` over an hour of a 30 fps stream, with a line, a zone and the drawn video.

A camera on the loopback address sends H.264 over HTTP as fast as it is taken in, and is cut every 100 s of its own
time. Squares keep crossing the picture, so tracks start and end throughout. The model is a stand-in that finds them by
their brightness. The camera runs in the same process, so its memory counts too.

usage: python benchmarks/live_memory.py [MINUTES]
"""

import gc
import itertools
import math
import pickle
import sys
import tempfile
import threading
from pathlib import Path

import cv2
import numpy as np
import psutil

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ANY_OBJECT
from foveal.core.messages import quietly
from foveal.inference.runner import Runner
from foveal.tracking.trails import Trails

sys.path.append(str(Path(__file__).parents[1]))
from tests.streams import Camera

RATE, SIZE, SIDE = 30, 64, 12
FRAMES = round(60 * RATE * float(sys.argv[1] if sys.argv[1:] else 60))
room = threading.Semaphore(8)
"""The frames by which the camera may be ahead."""


def scene(frame):
    room.acquire(timeout=0.2)  # No room comes back from a frame that is dropped, or that FFmpeg studies.
    pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
    for lane in range(4):
        left, top = (frame + 13 * lane) % (SIZE - SIDE), 2 + 16 * lane
        pixels[top : top + SIDE, left : left + SIDE] = 255
    return pixels


class Squares(Runner):
    done = 0

    def run(self, pixels, min_score, limit=None):
        self.done += 1
        room.release()
        if self.done in (FRAMES // 60, *range(FRAMES // 6, FRAMES + 1, FRAMES // 6)):
            measure(self.done)
        if self.done == FRAMES:
            raise KeyboardInterrupt
        _, _, places, _ = cv2.connectedComponentsWithStats((pixels[0, ..., 0] > 127).view(np.uint8))
        boxes = np.hstack([places[1:, :2], places[1:, :2] + places[1:, 2:4]])
        return [foveal.Instances(boxes, np.zeros(len(boxes)), np.full(len(boxes), 0.9))]


def measure(frames):
    gc.collect()
    kinds = foveal.ByteTrack, foveal.Counter, Trails
    states = sorted(
        f"{type(one).__name__} {len(pickle.dumps(one)):,} B" for one in gc.get_objects() if type(one) in kinds
    )
    memory = f"{psutil.Process().memory_info().rss / 1e6:.1f} MB, {len(gc.get_objects()):,} objects"
    print(f"minute {frames / RATE / 60:4.1f}: {memory}", *states, sep="; ", flush=True)


preparation = foveal.Preparation(size=(SIZE, SIZE))
card = ModelCard(architecture=Architecture("custom"), classes=ANY_OBJECT, preparation=preparation, threshold=0.5)
model = foveal.Model(Squares(preparation, None, on_cpu=True), card)
places = {"line": {"door": (32, 0, 32, 64)}, "zone": {"till": (20, 0, 44, 0, 44, 32, 20, 32)}}
with (
    tempfile.TemporaryDirectory() as out,
    Camera("ts", scene, RATE, itertools.repeat(100 * RATE), speed=math.inf) as camera,
    quietly(),
):
    (report,) = foveal.track(model, camera.url, out=out, **places).sequences
crossings = 4 * report.frames // (SIZE - SIDE)
print(f"{report.frames:,} frames, {report.dropped:,} dropped, {report.breaks} breaks, {report.tracks:,} tracks")
print(f"Counted {report.lines['door']} of about {crossings:,} crossings, all of them in.")
