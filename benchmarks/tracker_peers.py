"""HOTA and speed of Foveal's ByteTrack beside the `trackers` package's, each with its default settings.

Every tracker gets the same detections, those from a score of 0.1, already in its own type. Speed is the CPU time of the
updates alone, the best of five passes in turn. Needs `pip install --no-deps trackers`.

LABELS holds MOT17/, MOT17-yolox-detections/, MOT15-frcnn-detections/ and motmetrics/.

usage: python benchmarks/tracker_peers.py LABELS
"""

import sys
import time
from pathlib import Path

import numpy as np
import supervision
import trackers
from simulated_detections import as_tracks, truth_of

from foveal import ByteTrack, Instances
from foveal.core.classes import ANY_OBJECT
from foveal.labels.detections import DetectionFile
from foveal.tracking.gaps import fill_gaps
from foveal.tracking.metrics import score_tracks

LABELS = Path(sys.argv[1])
SEQUENCES = {
    **{
        name: (f"motmetrics/{name}/gt.txt", f"MOT15-frcnn-detections/{name}/det/det.txt", 25)
        for name in ("TUD-Campus", "TUD-Stadtmitte")
    },
    **{
        name: (f"MOT17/{name}-FRCNN", f"MOT17-yolox-detections/{name}-FRCNN.txt", rate)
        for name, rate in (("MOT17-09", 30), ("MOT17-13", 25))
    },
}
KINDS = {
    "Foveal": ByteTrack,
    "trackers' ByteTrack": trackers.ByteTrackTracker,
    "trackers' OC-SORT": trackers.OCSORTTracker,
}


def read_frames(path, length):
    found = dict(DetectionFile(path, []).frames(ANY_OBJECT))
    frames = (found.get(number, Instances.empty().replace(scores=[])) for number in range(1, length + 1))
    return [objects[objects.scores >= 0.1] for objects in frames]


def run(kind, frames, rate):
    """The tracked objects, and the seconds that they took."""
    if kind is not ByteTrack:
        frames = [supervision.Detections(f.boxes, confidence=f.scores, class_id=f.classes) for f in frames]
    tracker, started = kind(frame_rate=rate), time.process_time()
    tracked = [tracker.update(objects) for objects in frames]
    seconds = time.process_time() - started
    if kind is not ByteTrack:
        tracked = [Instances(t.xyxy, np.zeros(len(t)), track_ids=t.tracker_id)[t.tracker_id >= 0] for t in tracked]
    return tracked, seconds


def hota(truth, tracked):
    return score_tracks({"": truth.pair(as_tracks(tracked))}, ["person"])["HOTA"]


scores, speeds = {name: [] for name in (*KINDS, "Foveal, gaps filled")}, {name: [] for name in KINDS}
for labels, detections, rate in SEQUENCES.values():
    truth = truth_of(LABELS / labels)
    frames = read_frames(LABELS / detections, truth.sequence.length)
    passes = [{name: run(kind, frames, rate) for name, kind in KINDS.items()} for _ in range(5)]
    for name, kind in KINDS.items():
        tracked, seconds = min((results[name] for results in passes), key=lambda result: result[1])
        scores[name].append(hota(truth, tracked))
        speeds[name].append((len(frames), seconds))
        if kind is ByteTrack:
            filled = (objects for _, objects in fill_gaps(enumerate(tracked), rate))
            scores["Foveal, gaps filled"].append(hota(truth, filled))

print(f"{'HOTA':20}", *(f"{name:>15}" for name in (*SEQUENCES, "mean")))
for name, values in scores.items():
    print(f"{name:20}", *(f"{value:15.4f}" for value in (*values, np.mean(values))))
print(f"{'Frames a second':20}", *(f"{name:>15}" for name in (*SEQUENCES, "all")))
for name, values in speeds.items():
    print(f"{name:20}", *(f"{frames / seconds:15,.0f}" for frames, seconds in (*values, np.sum(values, axis=0))))
