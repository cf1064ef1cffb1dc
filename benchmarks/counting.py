"""Counts from a detector's boxes, through ByteTrack, beside those from the true tracks.

Each sequence gets upright lines at 1/6 to 5/6 of its width, and a zone over its middle third. The true crossings are
also worked out without the counter, as the changes of side of each true track's centre. A live source is imitated by
keeping every third or sixth frame, with and without telling the tracker.

LABELS holds MOT17/, MOT17-yolox-detections/, MOT15-frcnn-detections/ and motmetrics/.

usage: python benchmarks/counting.py LABELS
"""

import sys
from pathlib import Path

import numpy as np
from simulated_detections import truth_of

from foveal import ByteTrack, Counter, Instances
from foveal.core.classes import ANY_OBJECT
from foveal.labels.detections import DetectionFile

LABELS = Path(sys.argv[1])
SEQUENCES = {
    **{
        name: (f"motmetrics/{name}/gt.txt", f"MOT15-frcnn-detections/{name}/det/det.txt", 25, 640)
        for name in ("TUD-Campus", "TUD-Stadtmitte")
    },
    **{
        name: (f"MOT17/{name}-FRCNN", f"MOT17-yolox-detections/{name}-FRCNN.txt", rate, 1920)
        for name, rate in (("MOT17-09", 30), ("MOT17-13", 25))
    },
}
TOP, BOTTOM = -1000, 3000


def counted(frames, rate, width):
    """`frames` are by their numbers. Returns the (5, 2) crossings in and out, the visits and their seconds."""
    lines = {str(x): (x, TOP, x, BOTTOM) for x in width * np.arange(1, 6) / 6}
    left, right = width / 3, 2 * width / 3
    counter = Counter(lines, {"middle": (left, TOP, right, TOP, right, BOTTOM, left, BOTTOM)})
    for number, objects in frames:
        counter.update(objects, (number - 1) / rate)
    counter.finish()
    return np.array([[*line.values()] for line in counter.lines.values()]), *counter.zones["middle"].values()


def changes_of_side(people, width):
    """(5, 2) to the right and to the left."""
    people = people.only(np.lexsort((people.frames, people.ids)))
    is_right = people.boxes[:, [0, 2]].mean(axis=1) > width * np.arange(1, 6)[:, None] / 6
    steps = np.diff(is_right.astype(int)) * (np.diff(people.ids) == 0)
    return np.stack([(steps > 0).sum(axis=1), (steps < 0).sum(axis=1)], axis=1)


def true_frames(people, length):
    for number in range(1, length + 1):
        own = people.only(people.frames == number)
        yield number, Instances(own.boxes, own.classes, track_ids=own.ids)


def tracked_frames(found, length, rate, step, tells):
    tracker = ByteTrack(frame_rate=rate)
    for number in range(1, length + 1, step):
        tracker.skip((step - 1) * tells)
        yield number, tracker.update(found.get(number, Instances.empty()))


def report(title, results, true_lines):
    lines = [own[0] for own in results]
    wrong = sum(np.abs(own - true).sum() for own, true in zip(lines, true_lines, strict=True))
    visits, seconds = (sum(own[part] for own in results) for part in (1, 2))
    totals = (f"{own.sum():15}" for own in lines)
    print(f"{title:28}", *totals, f"{np.sum(lines):6} {wrong:6} {visits:6} {seconds:8.1f}")


plain, rows = [], {}
for labels, detections, rate, width in SEQUENCES.values():
    truth = truth_of(LABELS / labels)
    people, length = truth.labelled.only(truth.counted), truth.sequence.length
    found = dict(DetectionFile(LABELS / detections, []).frames(ANY_OBJECT))
    plain.append(changes_of_side(people, width))
    runs = {"true tracks": true_frames(people, length), "detections": tracked_frames(found, length, rate, 1, True)}
    for step in (3, 6):
        for tells in (True, False):
            runs[f"1 frame in {step}{'' if tells else ', untold'}"] = tracked_frames(found, length, rate, step, tells)
    for title, frames in runs.items():
        rows.setdefault(title, []).append(counted(frames, rate, width))

print(f"{'Crossings':28}", *(f"{name:>15}" for name in SEQUENCES), "   all errors visits  seconds")
true_lines = [own[0] for own in rows["true tracks"]]
print(f"{'changes of side':28}", *(f"{own.sum():15}" for own in plain), f"{np.sum(plain):6}")
for title, results in rows.items():
    report(title, results, true_lines)
net = [np.diff(np.array(counts), axis=2) for counts in (plain, true_lines)]
print(f"In less out equals that of the changes of side on {np.sum(net[0] == net[1])} of {net[0].size} lines.")
print("Errors are the differences from the true tracks' counts, summed over lines and directions.")
