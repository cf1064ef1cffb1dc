"""What each of ByteTrack's refinements is worth, on detections simulated from MOT16-11's and DanceTrack's labels.

LABELS holds MOT16/MOT16-11 and DanceTrack/. Further arguments, such as patience=2, try other settings in their place.

usage: python benchmarks/tracker_settings.py LABELS [NAME=VALUE]...
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from simulated_detections import as_tracks, cases

from foveal import ByteTrack
from foveal.tracking.bytetrack import Settings
from foveal.tracking.gaps import fill_gaps
from foveal.tracking.metrics import score_tracks

SEEDS = (10, 11)  # The settings were chosen with others.
CHANGES = sys.argv[2:] or ["camera_weight=0", "height_weight=0", "sureness_weight=0", "least_sureness=0.5"]
CASES = [case for seed in SEEDS for case in cases(Path(sys.argv[1]), seed)]


def hota(settings, fill=False):
    """By group of cases."""
    kind, groups = type("Changed", (ByteTrack,), {"_settings": settings}), defaultdict(dict)
    for index, case in enumerate(CASES):
        frames = map(kind(case.threshold, case.rate).update, case.frames)
        if fill:
            frames = (objects for _, objects in fill_gaps(enumerate(frames), case.rate))
        groups[case.group][index] = case.truth.pair(as_tracks(frames))
    return {group: score_tracks(sequences, ["person"])["HOTA"] for group, sequences in groups.items()}


def show(name, scores):
    print(f"{name:20} {np.mean([*scores.values()]):.3f}", *(f"{score:12.3f}" for score in scores.values()), flush=True)


chosen = hota(Settings())
print(f"{'':20}  mean", *(f"{group:>12}" for group in chosen))
show("as chosen", chosen)
for change in CHANGES:
    name, value = change.split("=")
    show(change, hota(replace(Settings(), **{name: float(value)})))
if not sys.argv[2:]:
    show("with gaps filled", hota(Settings(), fill=True))
