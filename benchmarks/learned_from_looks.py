"""Train a detector and its tracker on generated clips, and run both trackers on clips that no choice was made on.

The objects differ in look, cross, pass behind a pillar and turn sharply.

usage: python benchmarks/learned_from_looks.py [--keep DIR] [TRAIN OPTIONS, by default --time 10m]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from commands import foveal

sys.path.append(str(Path(__file__).parents[1]))
from tests.scenes import write_clips

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--keep", help="a folder to keep the clips and the run in")
options, train_options = parser.parse_known_args()

with tempfile.TemporaryDirectory() as scratch:
    data, run = (Path(options.keep or scratch) / name for name in ("clips", "run"))
    if not data.exists():
        write_clips(data, {"train": 30, "val": 5, "test": 10}, size=160, frames=60)
    trained = foveal("train", data, "--task", "track", "--out", run, *(train_options or ["--time", "10m"]))
    print(trained.output, f"{trained.seconds:.0f} s, {trained.peak_gigabytes:.1f} GB", sep="")
    for tracker in ("learned", "bytetrack"):
        scores = foveal("eval", run, data, "--split", "test", "--tracker", tracker, "--json", quiet=True).json[
            "tracking"
        ]
        print(
            f"{tracker:10}",
            *(f"{key} {scores[key]:.3f}" for key in ("HOTA", "DetA", "AssA")),
            f"{scores['IDSW']} switches",
        )
