"""HOTA and speed of Foveal's ByteTrack beside the `trackers` package's trackers, each with its default settings.

Every tracker gets the same detections, those from a score of 0.1, already in its own type, and the frames if it has a
use for them. Speed is the CPU time of the updates alone. Needs `pip install --no-deps trackers`.

MOT holds TUD-Campus/, TUD-Stadtmitte/, small-frames/MOT16-09/, and labels-only/ with MOT17/, MOT17-yolox-detections/
and MOT15-frcnn-detections/. MOT17-09 is MOT16-09's video. Settings were chosen on its first half, which is left out.

usage: python benchmarks/tracker_peers.py MOT
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import supervision
import trackers
from halves import write_half
from simulated_detections import as_tracks, truth_of

from foveal import ByteTrack, Instances
from foveal.core.classes import ANY_OBJECT
from foveal.labels.detections import DetectionFile
from foveal.tracking.gaps import fill_gaps
from foveal.tracking.metrics import score_tracks

PEERS = ("SORT", "ByteTrack", "OCSORT", "CBIoU", "BoTSORT", "McByte")
USE_FRAMES = ("BoTSORT", "McByte")
SMALL_WIDTH, FULL_WIDTH = 512, 1920


def read_case(sequence, detections, before=0, scale=1.0):
    """Its truth, and each frame's objects and BGR pixels, if there are any."""
    truth, found = truth_of(sequence), dict(DetectionFile(detections, []).frames(ANY_OBJECT))
    nothing = Instances.empty().replace(scores=[])
    frames = (found.get(before + number, nothing) for number in range(1, truth.sequence.length + 1))
    frames = [objects.replace(boxes=objects.boxes * scale)[objects.scores >= 0.1] for objects in frames]
    return truth, frames, [cv2.imread(str(file)) for file in sorted(sequence.glob("img1/*"))] or [None] * len(frames)


def read_cases(mot, scratch):
    yolox, rcnn = (mot / "labels-only" / f"{name}-detections" for name in ("MOT17-yolox", "MOT15-frcnn"))
    small = mot / "small-frames" / "MOT16-09"
    before, scale = write_half(small, scratch, second=True), SMALL_WIDTH / FULL_WIDTH
    return {
        **{name: read_case(mot / name, rcnn / name / "det" / "det.txt") for name in ("TUD-Campus", "TUD-Stadtmitte")},
        "MOT16-09, end": read_case(scratch / small.name, yolox / "MOT17-09-FRCNN.txt", before, scale),
        "MOT17-13": read_case(mot / "labels-only" / "MOT17" / "MOT17-13-FRCNN", yolox / "MOT17-13-FRCNN.txt"),
    }


def timed(update, *columns):
    started = time.process_time()
    return list(map(update, *columns)), time.process_time() - started


def ours(frames, images, rate, with_frames=True, fills=False):
    images = [image[..., ::-1].copy() if with_frames and image is not None else None for image in images]
    tracked, seconds = timed(ByteTrack(frame_rate=rate).update, frames, images)
    return [objects for _, objects in fill_gaps(enumerate(tracked), rate)] if fills else tracked, seconds


def theirs(name, frames, images, rate):
    frames = [supervision.Detections(f.boxes, confidence=f.scores, class_id=f.classes) for f in frames]
    tracker = getattr(trackers, f"{name}Tracker")(frame_rate=rate)
    tracked, seconds = timed(tracker.update, frames, *[images] * (name in USE_FRAMES))
    return [Instances(t.xyxy, np.zeros(len(t)), track_ids=t.tracker_id)[t.tracker_id >= 0] for t in tracked], seconds


def compare(cases):
    """The speed is over the sequences that have frames."""
    runners = {
        "Foveal": ours,
        "Foveal, no frames": partial(ours, with_frames=False),
        "Foveal, gaps filled": partial(ours, fills=True),
        **{f"trackers' {name}": partial(theirs, name) for name in PEERS},
    }
    print(f"{'HOTA':20}", *(f"{name:>15}" for name in (*cases, "mean", "frames a second")))
    for name, run in runners.items():
        scores, work = [], np.zeros(2)
        for truth, frames, images in cases.values():
            tracked, seconds = run(frames, images, truth.sequence.frame_rate)
            scores.append(score_tracks({"": truth.pair(as_tracks(tracked))}, ["person"])["HOTA"])
            work += np.array([len(frames), seconds]) * (images[0] is not None)
        print(f"{name:20}", *(f"{score:15.4f}" for score in (*scores, np.mean(scores))), f"{work[0] / work[1]:15,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(read_cases(Path(sys.argv[1]), Path(scratch)))
