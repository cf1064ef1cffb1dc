"""Train a tracker on four DanceTrack sequences' box tracks, and run both trackers on the true boxes of two others.

usage: python benchmarks/learned_from_boxes.py DANCETRACK [--keep DIR] [TRAIN OPTIONS, by default --time 10m]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from commands import foveal

TRAIN, TEST = ("0004", "0005", "0007", "0018"), ("0026", "0043")

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("labels", type=Path)
parser.add_argument("--keep", help="a folder to keep the run in; a run that is there is not trained again")
options, train_options = parser.parse_known_args()

with tempfile.TemporaryDirectory() as scratch:
    data, run = Path(scratch) / "train", Path(options.keep or scratch) / "run"
    for name in TRAIN:
        shutil.copytree(options.labels / f"dancetrack{name}", data / name, copy_function=shutil.copyfile)
    if not run.exists():
        trained = foveal("train", data, "--task", "track", "--out", run, *(train_options or ["--time", "10m"]))
        print(trained.output, f"{trained.seconds:.0f} s, {trained.peak_gigabytes:.1f} GB", sep="")
    for tracker in ("learned", "bytetrack"):
        scores = []
        for name in TEST:
            sequence, out = options.labels / f"dancetrack{name}", Path(scratch) / f"{tracker}-{name}"
            rows = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")[:, :7]
            rows[:, 1] = -1
            # Shuffled, or the order within a frame would give the identities away.
            rows = np.random.default_rng(0).permutation(rows)
            np.savetxt(boxes := Path(scratch) / "det.txt", rows[rows[:, 0].argsort(kind="stable")], "%g", ",")
            foveal("track", run, sequence, "--detections", boxes, "--tracker", tracker, "--out", out, quiet=True)
            scores.append(foveal("score", out, sequence, "--json", quiet=True).json["tracking"])
        each = "  ".join(
            f"{name} {own['HOTA']:.3f} ({own['IDSW']} switches)" for name, own in zip(TEST, scores, strict=True)
        )
        print(f"{tracker:10} mean HOTA {np.mean([own['HOTA'] for own in scores]):.3f}  {each}", flush=True)
