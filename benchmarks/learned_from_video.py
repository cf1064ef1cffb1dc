"""The learned tracker beside the fitted ByteTrack, on the same detections in real frames that no run has seen.

Each seed trains on the first halves of the sequences and is scored on the second halves. Then one run for each sequence
trains on all of it, and is scored on the others. A run holds its validation frames out of what it trains on.

usage: python benchmarks/learned_from_video.py DATA [--seeds 3] [--no-across] [TRAIN OPTIONS, by default --time 10m]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

from commands import foveal
from halves import write_half

TRACKERS = ("learned", "bytetrack")
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("sequences", metavar="DATA", type=Path, help="a folder of MOT sequences with frames")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--no-across", action="store_true", help="do not train on one sequence and score the others")
parser.add_argument("--keep", help="a folder to keep the halves and the runs in")
options, train_options = parser.parse_known_args()
sequences = sorted(path.parent for path in options.sequences.glob("*/seqinfo.ini"))


def show(title, learned, bytetrack):
    print(f"{title:28} learned {learned:.3f}  ByteTrack {bytetrack:.3f}  lead {learned - bytetrack:+.3f}", flush=True)


def train(data, run, seed):
    foveal("train", data, "--task", "track", "--seed", seed, "--out", run, *(train_options or ["--time", "10m"]))
    return run


def hotas(run, data):
    results = (foveal("eval", run, data, "--tracker", tracker, "--json", quiet=True) for tracker in TRACKERS)
    return [result.json["tracking"]["HOTA"] for result in results]


with tempfile.TemporaryDirectory() as scratch:
    folder, rows = Path(options.keep or scratch), {}
    for sequence in sequences:
        write_half(sequence, folder / "first", second=False)
        write_half(sequence, folder / "second", second=True)
    for seed in range(options.seeds):
        rows[f"seed {seed}"] = hotas(train(folder / "first", folder / f"seed-{seed}", seed), folder / "second")
    if rows:
        rows["mean of the seeds"] = [*map(mean, zip(*rows.values(), strict=True))]
    for sequence in [] if options.no_across else sequences:
        run = train(sequence, folder / sequence.name, 0)
        rows |= {f"{sequence.name} to {other.name}": hotas(run, other) for other in sequences if other != sequence}
for title, scores in rows.items():
    show(title, *scores)
