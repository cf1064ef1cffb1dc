"""What picked images gain over random ones: each seed trains on a few images, adds some of each kind, and trains again.

The added images get the set's own labels, as if they had been corrected. Every model is the last of its run, and is
scored once on the validation split. The numbers of objects show what each kind of image would cost to label.

usage: python benchmarks/picking.py DATA [--start 20] [--count 20] [--seeds 3] [--epochs 20] [--size 320]
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import foveal
from foveal.cli.process import tune_for_training
from foveal.core.messages import quietly
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a set whose training images lie in a folder of their own")
parser.add_argument("--model", default="quick-resnet18")
parser.add_argument("--keep", help="a new folder to keep the sets and runs in")
for name, default in {"start": 20, "count": 20, "seeds": 3, "epochs": 20, "size": 320}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()
dataset = read_dataset(options.data)
pool = dataset.splits["train"]
files = [str(pool.path(index)) for index in range(len(pool))]


def trained(images, folder, seed, val):
    write_dataset(replace(dataset, splits={"train": pool.take(images)}), folder / "data", "coco")
    settings = {"model": options.model, "epochs": options.epochs, "size": options.size, "workers": 0}
    return foveal.train(folder / "data", out=folder / "run", val=val, seed=seed, **settings)


def gain(seed, folder):
    start, rest = np.split(np.random.default_rng(seed).permutation(len(pool)), [options.start])
    first = trained(start, folder / "start", seed, val=None)  # It holds some of its own out, to set its thresholds.
    picked = foveal.pick(first, os.path.commonpath(files), count=options.count, out=folder / "pre-labelled").picked
    scores = {}
    for kind, added in {"random": rest[: options.count], "picked": list(map(files.index, picked))}.items():
        run = trained([*start, *added], folder / kind, seed, val="none")
        scores[kind] = foveal.evaluate(run, options.data)["bbox"]["AP"]
        objects = len(pool.take(added).boxes)
        print(f"seed {seed}, {len(added)} {kind} images with {objects} objects: AP {scores[kind]:.3f}", flush=True)
    return scores["picked"] - scores["random"]


tune_for_training()
with tempfile.TemporaryDirectory() as temporary, quietly():
    gains = [gain(seed, Path(options.keep or temporary) / str(seed)) for seed in range(options.seeds)]
spread = f", standard deviation {statistics.stdev(gains):.3f}" if len(gains) > 1 else ""
print(f"picked less random: mean {statistics.mean(gains):+.3f} AP{spread}")
